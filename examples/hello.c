// Connects two endpoints and sends a message from one to the other.
//   cc hello.c $(pkg-config --cflags --libs dat2) && ./a.out [IA]

#include <dat2/udat.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define TRY(call) check(call, #call)

static void check(DAT_RETURN status, const char *call) {
    const char *type = "", *subtype = "";
    if (status != DAT_SUCCESS) {
        dat_strerror(status, &type, &subtype);
        fprintf(stderr, "%s: %s %s\n", call, type, subtype);
        exit(1);
    }
}

int main(int argc, char **argv) {
    static char text[2][16] = {"Hello, RDMA!"};
    DAT_HANDLE ia, async_evd = DAT_HANDLE_NULL, pz, evd, lmr, psp, server, client;
    DAT_IA_ATTR attr;
    DAT_LMR_CONTEXT key;
    DAT_CONN_QUAL port;

    TRY(dat_ia_open(argc > 1 ? argv[1] : "rudapl-shm", 8, &async_evd, &ia));
    TRY(dat_ia_query(ia, NULL, DAT_IA_FIELD_ALL, &attr, 0, NULL));
    TRY(dat_pz_create(ia, &pz));
    TRY(dat_evd_create(ia, 16, NULL, DAT_EVD_CR_FLAG | DAT_EVD_CONNECTION_FLAG | DAT_EVD_DTO_FLAG,
                       &evd));
    TRY(dat_ep_create(ia, pz, evd, evd, evd, NULL, &server));
    TRY(dat_ep_create(ia, pz, evd, evd, evd, NULL, &client));
    TRY(dat_lmr_create(ia, DAT_MEM_TYPE_VIRTUAL, (DAT_REGION_DESCRIPTION){.for_va = text},
                       sizeof text, pz,
                       DAT_MEM_PRIV_LOCAL_READ_FLAG | DAT_MEM_PRIV_LOCAL_WRITE_FLAG, DAT_VA_TYPE_VA,
                       &lmr, &key, NULL, NULL, NULL));
    DAT_LMR_TRIPLET out = {(uintptr_t)text[0], 16, key}, in = {(uintptr_t)text[1], 16, key};
    DAT_DTO_COOKIE cookie = {0};

    TRY(dat_ep_post_recv(server, 1, &in, cookie, DAT_COMPLETION_DEFAULT_FLAG));
    TRY(dat_psp_create_any(ia, &port, evd, DAT_PSP_CONSUMER_FLAG, &psp));
    TRY(dat_ep_connect(client, attr.ia_address_ptr, port, 30000000, 0, NULL, DAT_QOS_BEST_EFFORT,
                       DAT_CONNECT_DEFAULT_FLAG));
    for (;;) {
        DAT_EVENT event;
        DAT_COUNT more;
        TRY(dat_evd_wait(evd, DAT_TIMEOUT_INFINITE, 1, &event, &more));
        DAT_EVENT_DATA *data = &event.event_data;
        if (event.event_number == DAT_CONNECTION_REQUEST_EVENT) {
            TRY(dat_cr_accept(data->cr_arrival_event_data.cr_handle, server, 0, NULL));
        } else if (event.event_number == DAT_CONNECTION_EVENT_ESTABLISHED) {
            if (data->connect_event_data.ep_handle == client) {
                TRY(dat_ep_post_send(client, 1, &out, cookie, DAT_COMPLETION_SUPPRESS_FLAG));
            }
        } else {
            int arrived = event.event_number == DAT_DTO_COMPLETION_EVENT &&
                          data->dto_completion_event_data.status == DAT_DTO_SUCCESS;
            puts(arrived ? text[1] : "The connection failed.");
            TRY(dat_ia_close(ia, DAT_CLOSE_ABRUPT_FLAG)); // Frees everything else too.
            return !arrived;
        }
    }
}
