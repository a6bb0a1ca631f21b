// Remote-access counters: a target waits until every peer has written its part, and posts no Recv.
//   cc counter.c $(pkg-config --cflags --libs dat2) && ./a.out [IA]

#include "common.h"
#include <inttypes.h>

enum { PEERS = 4 };

static int parts[PEERS] = {1, 20, 300, 4000}, gathered[PEERS];

int main(int argc, char **argv) {
    struct adapter it = open_adapter(argc, argv);
    struct region region = enrol(&it, gathered, sizeof gathered);
    DAT_RUDAPL_COUNTER_HANDLE counter;
    TRY(dat_rudapl_counter_create(it.ia, &counter));
    TRY(dat_rudapl_counter_bind(counter, region.lmr, DAT_RUDAPL_COUNT_WRITES));

    // The peers make ordinary Writes. Only the attribute, at both ends, is new.
    for (int peer = 0; peer < PEERS; peer++) {
        DAT_EP_HANDLE initiator = create_ep(&it, DAT_RUDAPL_ATTR_RMA_COUNTERS, NULL);
        join(&it, initiator, create_ep(&it, DAT_RUDAPL_ATTR_RMA_COUNTERS, NULL));
        DAT_LMR_TRIPLET part = enrol(&it, &parts[peer], sizeof(int)).local;
        DAT_RMR_TRIPLET place = {(uintptr_t)&gathered[peer], sizeof(int),
                                 region.remote.rmr_context};
        TRY(dat_ep_post_rdma_write(initiator, 1, &part, (DAT_DTO_COOKIE){0}, &place,
                                   DAT_COMPLETION_SUPPRESS_FLAG));
    }

    // This gives DAT_ABORT if one of the connections breaks.
    DAT_UINT64 writes;
    TRY(dat_rudapl_counter_wait(counter, PEERS, DAT_TIMEOUT_INFINITE, &writes, NULL));
    int sum = 0;
    for (int peer = 0; peer < PEERS; peer++) {
        sum += gathered[peer];
    }
    printf("After %" PRIu64 " Writes the parts add up to %d.\n", writes, sum);

    TRY(dat_ia_close(it.ia, DAT_CLOSE_ABRUPT_FLAG)); // Frees everything else too.
}
