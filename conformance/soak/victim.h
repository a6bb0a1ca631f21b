/* A busy connection to a process that is struck at a random point of its connect, transfers or
 * disconnect. */
#ifndef VICTIM_H
#define VICTIM_H

#include "soak.h"

enum fate { KILLED, EXITS, STOPPED };

/* One end. It keeps its queues full of Sends, Writes, Reads and Recvs, and checks its events. */
struct connection {
    struct side *side;
    DAT_EP_HANDLE ep;
    DAT_SRQ_HANDLE srq;
    struct region region;
    DAT_RMR_TRIPLET remote;
    uint64_t random;
    /* Of Recvs, then of requests. */
    uint64_t posted[2], completed[2];
    /* Which of the SRQ's buffers have not come back. */
    unsigned out;
    bool is_active, begun, established;
    /* The connection's last event, or 0. */
    DAT_EVENT_NUMBER end;
};

/* Starts a victim and the survivor's end. The round chooses who connects, and whether the survivor
 * has an SRQ. `side` listens. `pace` is the time that a connect takes, in seconds. */
pid_t start_victim(struct connection *survivor, struct side *side, enum fate fate, long round,
                   double pace);
/* Measures that time. */
double connect_pace(void);
void handle(struct connection *connection, const DAT_EVENT *event);
/* Whether it has ended or never begun, and every transfer is accounted for. */
bool is_settled(const struct connection *connection);
void free_connection(struct connection *connection);

#endif
