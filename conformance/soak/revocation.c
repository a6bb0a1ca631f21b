/* Frees an LMR, or rebinds an RMR, under a peer that is writing to it as fast as it can, and that
 * in half of the rounds is stopped in mid-stream. Once that has finished, the memory must not
 * change, but for the one packet that the deviation window-late-packet allows. */
#include "soak.h"

#include <signal.h>
#include <sys/wait.h>

enum { DEPTH = 4, SIZE = 1 << 20, LARGEST_MTU = 4096, INK = 0xaa, POISON = 0x55 };

static _Noreturn void writer(struct side *server, long rounds) {
    struct side side;
    uint64_t random = seed;
    open_side(&side);
    struct region ink = new_region(&side, SIZE), note = new_region(&side, sizeof(DAT_RMR_TRIPLET));
    memset(ink.bytes, INK, SIZE);
    for (long round = 0; round < rounds; round++) {
        DAT_EP_HANDLE ep = new_ep(&side, side.evd, DEPTH);
        DAT_RMR_TRIPLET target;
        MUST(dat_ep_post_recv(ep, 1, &note.local, cookie(0), 0));
        connect_to(ep, side.evd, server);
        expect(side.evd, DAT_DTO_COMPLETION_EVENT);
        memcpy(&target, note.bytes, sizeof target);
        ink.local.segment_length = SIZE >> next_random(&random) % 18;
        double deadline = seconds() + PATIENCE_US / 1e6;
        do {
            CHECK(seconds() < deadline);
            MUST(dat_ep_post_rdma_write(ep, 1, &ink.local, cookie(0), &target, 0));
        } while (next_event(side.evd).event_number == DAT_DTO_COMPLETION_EVENT);
        MUST(dat_ep_free(ep));
        for (DAT_EVENT event; dat_evd_dequeue(side.evd, &event) == DAT_SUCCESS;)
            continue;
    }
    _exit(0);
}

static DAT_RMR_CONTEXT bind_all(DAT_EVD_HANDLE evd, DAT_RMR_HANDLE rmr, const struct region *region,
                                DAT_EP_HANDLE ep) {
    DAT_RMR_CONTEXT context;
    MUST(dat_rmr_bind(rmr, region->lmr, &region->local, DAT_MEM_PRIV_REMOTE_WRITE_FLAG,
                      DAT_VA_TYPE_VA, ep, cookie(0), 0, &context));
    CHECK(expect(evd, DAT_RMR_BIND_COMPLETION_EVENT).event_data.rmr_completion_event_data.status ==
          DAT_DTO_SUCCESS);
    return context;
}

/* From the first byte that the writer changed to the last. */
static long inked_span(const struct region *region) {
    const unsigned char *first = memchr(region->bytes, INK, SIZE);
    const unsigned char *last = memrchr(region->bytes, INK, SIZE);
    return first ? last - first + 1 : 0;
}

void revocation(long rounds) {
    struct side side;
    uint64_t random = ~seed;
    open_side(&side);
    listen_on(&side);
    pid_t child = spawn();
    if (child == 0)
        writer(&side, rounds);
    /* Not the listener's: the writer's next request may overtake the end of its last connection. */
    DAT_EVD_HANDLE evd = new_evd(&side);
    struct region note = new_region(&side, sizeof(DAT_RMR_TRIPLET));
    long allowed_after_rebind = deviates(&side, "window-late-packet") ? LARGEST_MTU : 0;
    long late_packets = 0;
    for (long round = 0; round < rounds; round++) {
        struct region target = new_region(&side, SIZE);
        DAT_EP_HANDLE ep = new_ep(&side, evd, DEPTH);
        DAT_RMR_HANDLE rmr = NULL;
        bool stop = round % 2;
        int status;
        accept_on(&side, ep, evd, target.remote);
        if (round % 4 >= 2) {
            MUST(dat_rmr_create(side.pz, &rmr));
            target.remote.rmr_context = bind_all(evd, rmr, &target, ep);
        }
        memcpy(note.bytes, &target.remote, sizeof target.remote);
        MUST(dat_ep_post_send(ep, 1, &note.local, cookie(0), 0));
        expect(evd, DAT_DTO_COMPLETION_EVENT);
        for (double deadline = seconds() + PATIENCE_US / 1e6;
             *(volatile unsigned char *)target.bytes != INK; usleep(50))
            CHECK(seconds() < deadline);
        usleep(next_random(&random) % 500);
        if (stop)
            CHECK(kill(child, SIGSTOP) == 0 && waitpid(child, &status, WUNTRACED) == child);

        if (rmr)
            bind_all(evd, rmr, &target, ep);
        else
            MUST(dat_lmr_free(target.lmr));
        memset(target.bytes, POISON, SIZE);

        CHECK(!stop || kill(child, SIGCONT) == 0);
        DAT_EVENT_NUMBER end = next_event(evd).event_number;
        CHECK(end == DAT_CONNECTION_EVENT_BROKEN || end == DAT_CONNECTION_EVENT_DISCONNECTED);
        long late_bytes = inked_span(&target);
        CHECK(late_bytes <= (rmr ? allowed_after_rebind : 0));
        late_packets += late_bytes > 0;
        MUST(dat_ep_free(ep));
        if (rmr) {
            MUST(dat_rmr_free(rmr));
            MUST(dat_lmr_free(target.lmr));
        }
        free(target.bytes);
    }
    expect_success(child);
    close_side(&side);
    free(note.bytes);
    printf("%ld keys revoked under a writer, and %ld late packets\n", rounds, late_packets);
}
