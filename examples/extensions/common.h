// What notify.c, counter.c and multi.c share: an IA whose EPs connect to each other.

#ifndef COMMON_H
#define COMMON_H

#include <dat2/dat_rudapl_extensions.h>
#include <err.h>
#include <stdint.h>
#include <stdio.h>

#define TRY(call) check(call, #call)

static inline void check(DAT_RETURN status, const char *call) {
    const char *type = "", *subtype = "";
    if (status != DAT_SUCCESS) {
        dat_strerror(status, &type, &subtype);
        errx(1, "%s: %s %s", call, type, subtype);
    }
}

struct adapter {
    DAT_IA_HANDLE ia;
    DAT_PZ_HANDLE pz;
    DAT_EVD_HANDLE recvs, requests, connections;
};

struct region {
    DAT_LMR_HANDLE lmr;
    DAT_LMR_TRIPLET local;
    DAT_RMR_TRIPLET remote; // A real target would send this to its peer.
};

// Opens the IA that the command line names.
static inline struct adapter open_adapter(int argc, char **argv) {
    struct adapter it;
    DAT_EVD_HANDLE async_evd = DAT_HANDLE_NULL;
    TRY(dat_ia_open(argc > 1 ? argv[1] : "rudapl-shm", 8, &async_evd, &it.ia));
    TRY(dat_pz_create(it.ia, &it.pz));
    TRY(dat_evd_create(it.ia, 32, NULL, DAT_EVD_DTO_FLAG, &it.recvs));
    TRY(dat_evd_create(it.ia, 32, NULL, DAT_EVD_DTO_FLAG, &it.requests));
    TRY(dat_evd_create(it.ia, 8, NULL, DAT_EVD_CR_FLAG | DAT_EVD_CONNECTION_FLAG, &it.connections));
    return it;
}

static inline struct region enrol(const struct adapter *it, void *memory, DAT_SEG_LENGTH size) {
    struct region region = {.local = {(uintptr_t)memory, size},
                            .remote = {(uintptr_t)memory, size}};
    TRY(dat_lmr_create(it->ia, DAT_MEM_TYPE_VIRTUAL, (DAT_REGION_DESCRIPTION){.for_va = memory},
                       size, it->pz, DAT_MEM_PRIV_ALL_FLAG, DAT_VA_TYPE_VA, &region.lmr,
                       &region.local.lmr_context, &region.remote.rmr_context, NULL, NULL));
    return region;
}

// The next event, which must be of this kind.
static inline DAT_EVENT expect(DAT_EVD_HANDLE evd, DAT_EVENT_NUMBER number) {
    DAT_EVENT event;
    DAT_COUNT more;
    TRY(dat_evd_wait(evd, DAT_TIMEOUT_INFINITE, 1, &event, &more));
    if (event.event_number != number) {
        errx(1, "expected event %#x, got %#x", number, event.event_number);
    }
    return event;
}

// Waits until the oldest request has succeeded.
static inline void finish(const struct adapter *it) {
    DAT_EVENT event = expect(it->requests, DAT_DTO_COMPLETION_EVENT);
    if (event.event_data.dto_completion_event_data.status != DAT_DTO_SUCCESS) {
        errx(1, "a request has failed");
    }
}

// An EP that takes part in an extension, unless that is NULL. The SRQ may be NULL too.
static inline DAT_EP_HANDLE create_ep(const struct adapter *it, const char *extension,
                                      DAT_SRQ_HANDLE srq) {
    DAT_NAMED_ATTR named = {extension, "TRUE"};
    DAT_EP_ATTR attr = {
        .service_type = DAT_SERVICE_TYPE_RC,
        .max_rdma_read_in = 1,
        .max_rdma_read_out = 1,
        .ep_provider_specific_count = extension != NULL,
        .ep_provider_specific = &named,
    };
    DAT_EP_HANDLE ep;
    if (srq) {
        TRY(dat_ep_create_with_srq(it->ia, it->pz, it->recvs, it->requests, it->connections, srq,
                                   &attr, &ep));
    } else {
        TRY(dat_ep_create(it->ia, it->pz, it->recvs, it->requests, it->connections, &attr, &ep));
    }
    return ep;
}

static inline void join(const struct adapter *it, DAT_EP_HANDLE active, DAT_EP_HANDLE passive) {
    DAT_IA_ATTR attr;
    DAT_CONN_QUAL port;
    DAT_PSP_HANDLE psp;
    TRY(dat_ia_query(it->ia, NULL, DAT_IA_FIELD_ALL, &attr, 0, NULL));
    TRY(dat_psp_create_any(it->ia, &port, it->connections, DAT_PSP_CONSUMER_FLAG, &psp));
    TRY(dat_ep_connect(active, attr.ia_address_ptr, port, 30000000, 0, NULL, DAT_QOS_BEST_EFFORT,
                       DAT_CONNECT_DEFAULT_FLAG));
    DAT_EVENT request = expect(it->connections, DAT_CONNECTION_REQUEST_EVENT);
    TRY(dat_cr_accept(request.event_data.cr_arrival_event_data.cr_handle, passive, 0, NULL));
    expect(it->connections, DAT_CONNECTION_EVENT_ESTABLISHED);
    expect(it->connections, DAT_CONNECTION_EVENT_ESTABLISHED);
    TRY(dat_psp_free(psp));
}

#endif
