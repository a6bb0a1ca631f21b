/* Many connections on one SRQ and one EVD, and many LMRs: what each costs in time and memory. */
#include "soak.h"

enum { BUFFERS = 16, LMRS_EACH = 25, MESSAGE = 8 << 10, ROOM = 256 << 10 };

struct server {
    struct side side;
    struct region region;
    DAT_SRQ_HANDLE srq;
    pid_t crowd;
    long kib;
};

/* Microseconds for each. */
struct costs {
    double connect, create_lmr, free_lmr, close;
};

/* Makes one connection after another, and on each sends that many messages. With several, it also
 * reads enough to fill whatever the link has for that. */
static _Noreturn void crowd(struct side *server, long connections, int messages) {
    struct side side;
    open_side(&side);
    struct region region = new_region(&side, ROOM);
    DAT_LMR_TRIPLET message = region.local;
    message.segment_length = messages > 1 ? MESSAGE : 8;
    for (long i = 0; i < connections; i++) {
        DAT_EP_HANDLE ep = new_ep(&side, side.evd, 1);
        DAT_RMR_TRIPLET offer = connect_to(ep, side.evd, server);
        if (messages > 1) {
            MUST(dat_ep_post_rdma_read(ep, 1, &region.local, cookie(0), &offer, 0));
            expect(side.evd, DAT_DTO_COMPLETION_EVENT);
        }
        for (int sent = 0; sent < messages; sent++) {
            MUST(dat_ep_post_send(ep, 1, &message, cookie(0), 0));
            expect(side.evd, DAT_DTO_COMPLETION_EVENT);
        }
    }
    DAT_EVENT event;
    DAT_COUNT more;
    MUST(dat_evd_wait(side.evd, DAT_TIMEOUT_INFINITE, 1, &event, &more));
    CHECK(event.event_number == DAT_CONNECTION_EVENT_DISCONNECTED);
    _exit(0);
}

static void open_server(struct server *it, long connections, int messages) {
    open_side(&it->side);
    listen_on(&it->side);
    it->crowd = spawn();
    if (it->crowd == 0)
        crowd(&it->side, connections, messages);
    it->region = new_region(&it->side, ROOM);
    memset(it->region.bytes, 1, ROOM);
    MUST(dat_srq_create(it->side.ia, it->side.pz, &(DAT_SRQ_ATTR){BUFFERS, 1, 0}, &it->srq));
    for (int i = 0; i < BUFFERS; i++)
        MUST(dat_srq_post_recv(it->srq, 1, &it->region.local, cookie(0)));
    it->kib = resident_kib();
}

static void serve(struct server *it, long connections, int messages) {
    const struct side *side = &it->side;
    DAT_EP_ATTR attr = ep_attr(1);
    for (long heard = 0; heard < connections * messages;) {
        DAT_EVENT event = next_event(side->evd);
        DAT_EP_HANDLE ep = event.event_data.dto_completion_event_data.ep_handle;
        DAT_CONTEXT count;
        if (event.event_number == DAT_CONNECTION_REQUEST_EVENT) {
            MUST(dat_ep_create_with_srq(side->ia, side->pz, side->evd, side->evd, side->evd,
                                        it->srq, &attr, &ep));
            MUST(dat_cr_accept(event.event_data.cr_arrival_event_data.cr_handle, ep,
                               sizeof it->region.remote, &it->region.remote));
        } else if (event.event_number != DAT_CONNECTION_EVENT_ESTABLISHED) {
            CHECK(event.event_number == DAT_DTO_COMPLETION_EVENT);
            CHECK(event.event_data.dto_completion_event_data.status == DAT_DTO_SUCCESS);
            MUST(dat_get_consumer_context(ep, &count));
            CHECK(count.as_64 < (uint64_t)messages);
            MUST(dat_set_consumer_context(ep, cookie(count.as_64 + 1)));
            MUST(dat_srq_post_recv(it->srq, 1, &it->region.local, cookie(0)));
            heard++;
        }
    }
}

static double kib_each(const struct server *it, long connections) {
    return (double)(resident_kib() - it->kib) / (double)connections;
}

static double kib_allowed(const struct server *it) {
    return is_tcp(&it->side) ? 16 : 64;
}

static void close_server(struct server *it) {
    close_side(&it->side);
    free(it->region.bytes);
}

static double lap(double *start, long count) {
    double before = *start;
    *start = seconds();
    return (*start - before) * 1e6 / (double)count;
}

static struct costs measure(long connections, bool judges_memory) {
    struct server it;
    struct costs costs;
    open_server(&it, connections, 1);
    /* A device has few keys, and pins each region. */
    long lmrs = connections * (is_verbs(&it.side) ? 1 : LMRS_EACH);
    double start = seconds();
    serve(&it, connections, 1);
    costs.connect = lap(&start, connections);
    double kib = kib_each(&it, connections);
    CHECK(!judges_memory || kib <= kib_allowed(&it));

    DAT_LMR_HANDLE *handles = calloc(lmrs, sizeof *handles);
    CHECK(handles);
    start = seconds();
    for (long i = 0; i < lmrs; i++)
        MUST(dat_lmr_create(it.side.ia, DAT_MEM_TYPE_VIRTUAL,
                            (DAT_REGION_DESCRIPTION){.for_va = it.region.bytes}, 8, it.side.pz,
                            DAT_MEM_PRIV_ALL_FLAG, DAT_VA_TYPE_VA, &handles[i], NULL, NULL, NULL,
                            NULL));
    costs.create_lmr = lap(&start, lmrs);
    for (long i = 0; i < lmrs; i++)
        MUST(dat_lmr_free(handles[i]));
    costs.free_lmr = lap(&start, lmrs);
    close_server(&it);
    costs.close = lap(&start, connections);
    free(handles);
    expect_success(it.crowd);
    printf("%ld connections: %.1f KiB, %.0f us to make and %.0f us to close; %ld LMRs: %.1f us to "
           "make and %.1f us to free\n",
           connections, kib, costs.connect, costs.close, lmrs, costs.create_lmr, costs.free_lmr);
    return costs;
}

void scale(long connections) {
    /* With quadratic growth each would cost ten times as much. Small runs are too noisy to judge,
     * and on a busy machine any one run may be. */
    enum { GROWTH = 3, JUDGED_FROM = 1000, TRIES = 3 };
    use_all_descriptors();
    for (int tries = 1;; tries++) {
        struct costs tenth = measure((connections + 9) / 10, false);
        struct costs full = measure(connections, true);
        if (connections < JUDGED_FROM ||
            (full.connect < GROWTH * tenth.connect && full.create_lmr < GROWTH * tenth.create_lmr))
            return;
        CHECK(tries < TRIES);
    }
}

/* Connections that have been as busy as they can be, and then fall silent. */
void idle(long connections) {
    enum { MESSAGES = 20 };
    struct server it;
    use_all_descriptors();
    /* On shm, this makes Reads use their ring. */
    CHECK(setenv("RUDAPL_SHM_DIRECT", "0", 1) == 0);
    open_server(&it, connections, MESSAGES);
    serve(&it, connections, MESSAGES);
    double busy = kib_each(&it, connections), start = seconds();
    /* No call is made meanwhile, at either end. */
    for (; kib_each(&it, connections) > kib_allowed(&it); usleep(100000))
        CHECK(seconds() - start < PATIENCE_US / 1e6);
    /* The average is within the limit before the last connections are. */
    usleep(is_tcp(&it.side) ? 0 : 3000000);
    printf("%ld connections: %.1f KiB each when the traffic ends, and %.1f KiB %.0f s later\n",
           connections, busy, kib_each(&it, connections), seconds() - start);
    close_server(&it);
    expect_success(it.crowd);
}
