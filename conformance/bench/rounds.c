// Repeats post Recv + post Send + two dequeues, for callgrind to count. See `instructions`.
//
//   rounds IA COUNT [srq]     prints how many dequeues found nothing
//
// With `srq`, the Recvs are posted to an SRQ.

#include <dat2/udat.h>
#include <err.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define TRY(call)                                                                                  \
    do {                                                                                           \
        DAT_RETURN status_ = (call);                                                               \
        if (status_ != DAT_SUCCESS) {                                                              \
            errx(1, "%s gave %#x", #call, status_);                                                \
        }                                                                                          \
    } while (0)

static DAT_HANDLE completions, server, client, srq;
static DAT_LMR_TRIPLET out, in;
static long empty;

static void repeat(long count) {
    DAT_DTO_COOKIE cookie = {0};
    for (long round = 0; round < count; round++) {
        TRY(srq ? dat_srq_post_recv(srq, 1, &in, cookie)
                : dat_ep_post_recv(server, 1, &in, cookie, DAT_COMPLETION_DEFAULT_FLAG));
        TRY(dat_ep_post_send(client, 1, &out, cookie, DAT_COMPLETION_DEFAULT_FLAG));
        for (int done = 0; done < 2;) {
            // The device works meanwhile. Spinning would count its speed, and usleep the C library.
            syscall(SYS_nanosleep, &(struct timespec){.tv_nsec = 5000000}, NULL);
            DAT_EVENT event;
            while (done < 2 && dat_evd_dequeue(completions, &event) == DAT_SUCCESS) {
                TRY(event.event_data.dto_completion_event_data.status);
                done++;
            }
            empty += done < 2;
        }
    }
}

// callgrind finds this function by name.
__attribute__((noinline)) void rounds(long count) {
    empty = 0;
    repeat(count);
}

static DAT_EVENT expect(DAT_EVD_HANDLE evd, DAT_EVENT_NUMBER number) {
    DAT_EVENT event;
    DAT_COUNT more;
    TRY(dat_evd_wait(evd, 300000000, 1, &event, &more));
    if (event.event_number != number) {
        errx(1, "event %#x came in place of %#x", event.event_number, number);
    }
    return event;
}

int main(int argc, char **argv) {
    if (argc != 3 && (argc != 4 || strcmp(argv[3], "srq") != 0)) {
        errx(2, "usage: rounds IA COUNT [srq]");
    }
    static uint64_t memory[2];
    DAT_HANDLE ia, async_evd = DAT_HANDLE_NULL, pz, connections, lmr, psp;
    DAT_IA_ATTR attr;
    DAT_LMR_CONTEXT key;
    DAT_CONN_QUAL port;
    TRY(dat_ia_open(argv[1], 8, &async_evd, &ia));
    TRY(dat_ia_query(ia, NULL, DAT_IA_FIELD_ALL, &attr, 0, NULL));
    TRY(dat_pz_create(ia, &pz));
    TRY(dat_evd_create(ia, 64, NULL, DAT_EVD_DTO_FLAG, &completions));
    TRY(dat_evd_create(ia, 8, NULL, DAT_EVD_CR_FLAG | DAT_EVD_CONNECTION_FLAG, &connections));
    TRY(dat_ep_create(ia, pz, completions, completions, connections, NULL, &client));
    if (argc == 4) {
        DAT_EP_PARAM usual;
        TRY(dat_ep_query(client, DAT_EP_FIELD_ALL, &usual));
        TRY(dat_srq_create(ia, pz, &(DAT_SRQ_ATTR){.max_recv_dtos = 16, .max_recv_iov = 1}, &srq));
        TRY(dat_ep_create_with_srq(ia, pz, completions, completions, connections, srq,
                                   &usual.ep_attr, &server));
    } else {
        TRY(dat_ep_create(ia, pz, completions, completions, connections, NULL, &server));
    }
    TRY(dat_lmr_create(ia, DAT_MEM_TYPE_VIRTUAL, (DAT_REGION_DESCRIPTION){.for_va = memory},
                       sizeof memory, pz, DAT_MEM_PRIV_ALL_FLAG, DAT_VA_TYPE_VA, &lmr, &key, NULL,
                       NULL, NULL));
    out = (DAT_LMR_TRIPLET){(uintptr_t)&memory[0], sizeof *memory, key};
    in = (DAT_LMR_TRIPLET){(uintptr_t)&memory[1], sizeof *memory, key};

    TRY(dat_psp_create_any(ia, &port, connections, DAT_PSP_CONSUMER_FLAG, &psp));
    TRY(dat_ep_connect(client, attr.ia_address_ptr, port, 300000000, 0, NULL, DAT_QOS_BEST_EFFORT,
                       DAT_CONNECT_DEFAULT_FLAG));
    DAT_EVENT request = expect(connections, DAT_CONNECTION_REQUEST_EVENT);
    TRY(dat_cr_accept(request.event_data.cr_arrival_event_data.cr_handle, server, 0, NULL));
    expect(connections, DAT_CONNECTION_EVENT_ESTABLISHED);
    expect(connections, DAT_CONNECTION_EVENT_ESTABLISHED);

    // The first rounds also bind symbols and grow queues, and other threads still finish the
    // handshake.
    repeat(10);
    rounds(strtol(argv[2], NULL, 10));
    printf("%ld\n", empty);
    fflush(stdout);
    _exit(0);
}
