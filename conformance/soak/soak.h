/* What the scenarios share. A failed check prints where and why, and ends the process. */
#ifndef SOAK_H
#define SOAK_H

#define _GNU_SOURCE
#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>
#include <unistd.h>

#include <dat2/udat.h>

#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition, DAT_SUCCESS))
#define MUST(call) must(__FILE__, __LINE__, #call, (call))

enum { PATIENCE_US = 120 * 1000 * 1000, SEGMENTS = 4, EVD_LENGTH = 65536 };

extern const char *ia_name;
extern uint64_t seed;

_Noreturn void fail(const char *file, int line, const char *what, DAT_RETURN status);
void must(const char *file, int line, const char *what, DAT_RETURN status);
uint64_t next_random(uint64_t *state);
double seconds(void);
long resident_kib(void);

/* Forks a child that dies with its parent. */
pid_t spawn(void);
void expect_success(pid_t child);

/* An IA with one EVD for every kind of event. */
struct side {
    DAT_IA_HANDLE ia;
    DAT_EVD_HANDLE async, evd;
    DAT_PZ_HANDLE pz;
    struct sockaddr_in6 address;
    DAT_CONN_QUAL qualifier;
};

struct region {
    unsigned char *bytes;
    DAT_LMR_HANDLE lmr;
    DAT_LMR_TRIPLET local;
    DAT_RMR_TRIPLET remote;
};

void open_side(struct side *side);
void close_side(struct side *side);
void listen_on(struct side *side);
/* Whether the provider attribute has this value. */
bool has_attribute(const struct side *side, const char *name, const char *value);
DAT_EVD_HANDLE new_evd(const struct side *side);
DAT_EP_ATTR ep_attr(int depth);
DAT_EP_HANDLE new_ep(const struct side *side, DAT_EVD_HANDLE evd, int depth);
struct region new_region(const struct side *side, size_t size);
DAT_EVENT next_event(DAT_EVD_HANDLE evd);
DAT_EVENT expect(DAT_EVD_HANDLE evd, DAT_EVENT_NUMBER number);
DAT_RETURN start_connect(DAT_EP_HANDLE ep, struct side *server);
/* Connects, and returns the memory that the server offers. */
DAT_RMR_TRIPLET connect_to(DAT_EP_HANDLE ep, DAT_EVD_HANDLE evd, struct side *server);
void accept_on(const struct side *side, DAT_EP_HANDLE ep, DAT_EVD_HANDLE evd,
               DAT_RMR_TRIPLET offer);
/* Connects two endpoints of this process; each reports to its side's EVD. */
void join(struct side *client, DAT_EP_HANDLE active, struct side *server, DAT_EP_HANDLE passive);
DAT_DTO_COOKIE cookie(uint64_t value);

void integrity(long operations);
void copy_refused(long operations);
void kills(long rounds);
void revocation(long rounds);
void scribbles(long rounds);
void races(long rounds);
void leaks(long cycles);
void descriptors(long rounds);
void scale(long connections);

#endif
