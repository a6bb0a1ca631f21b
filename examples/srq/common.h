// What the server and its clients share.

#ifndef COMMON_H
#define COMMON_H

#include <dat2/udat.h>
#include <err.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>

enum {
    CLIENTS = 8,
    REQUESTS = 100, // From each client.
    BURST = 48,     // The most that a client sends without waiting for replies.
};

// A request, and the reply to it. Each client numbers its requests from 0.
struct message {
    uint32_t number;
    uint32_t slow_down;
};

struct server_address {
    struct sockaddr_in address;
    DAT_CONN_QUAL port;
};

// An open IA, with one EVD for everything but asynchronous events, and registered memory.
struct adapter {
    DAT_IA_HANDLE ia;
    DAT_EVD_HANDLE async_evd, evd;
    DAT_PZ_HANDLE pz;
    DAT_LMR_CONTEXT key;
};

#define TRY(call) check(call, #call)

static inline void check(DAT_RETURN status, const char *call) {
    const char *type = "", *subtype = "";
    if (status != DAT_SUCCESS) {
        dat_strerror(status, &type, &subtype);
        errx(1, "%s: %s %s", call, type, subtype);
    }
}

static inline struct adapter open_adapter(char *name, void *memory, size_t size) {
    struct adapter it = {0};
    DAT_LMR_HANDLE lmr;
    DAT_EVD_FLAGS streams = DAT_EVD_CR_FLAG | DAT_EVD_CONNECTION_FLAG | DAT_EVD_DTO_FLAG;
    DAT_MEM_PRIV_FLAGS local = DAT_MEM_PRIV_LOCAL_READ_FLAG | DAT_MEM_PRIV_LOCAL_WRITE_FLAG;
    TRY(dat_ia_open(name, 2 * CLIENTS, &it.async_evd, &it.ia));
    TRY(dat_pz_create(it.ia, &it.pz));
    TRY(dat_evd_create(it.ia, 2 * BURST * CLIENTS, DAT_HANDLE_NULL, streams, &it.evd));
    TRY(dat_lmr_create(it.ia, DAT_MEM_TYPE_VIRTUAL, (DAT_REGION_DESCRIPTION){.for_va = memory},
                       size, it.pz, local, DAT_VA_TYPE_VA, &lmr, &it.key, NULL, NULL, NULL));
    return it;
}

static inline DAT_EP_ATTR ep_attributes(void) {
    return (DAT_EP_ATTR){
        .service_type = DAT_SERVICE_TYPE_RC,
        .max_message_size = sizeof(struct message),
        .max_recv_dtos = BURST,
        .max_request_dtos = 2 * BURST,
        .max_recv_iov = 1,
        .max_request_iov = 1,
        .srq_soft_hw = DAT_WATERMARK_INFINITE,
    };
}

static inline DAT_LMR_TRIPLET segment(const struct adapter *adapter, struct message *message) {
    return (DAT_LMR_TRIPLET){(uintptr_t)message, sizeof *message, adapter->key};
}

// Makes REQUESTS requests, reconnecting as needed. Up to `burst` are unanswered at once.
void run_client(char *ia_name, struct server_address server, uint8_t id, uint32_t burst);

#endif
