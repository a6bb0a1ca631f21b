/* A peer asks for far more than the consumer takes. Memory must stay within the documented limits,
 * a bystander must carry on, and what was taken in must not be lost. */
#include "soak.h"

enum { BACKLOG = 64, AT_ONCE = 32 };

static _Noreturn void caller(struct side *server, long requests, int report) {
    struct side side;
    long refused = 0;
    open_side(&side);
    for (long begun = 0; refused < requests - BACKLOG;) {
        if (begun < requests && begun - refused < BACKLOG + AT_ONCE) {
            MUST(start_connect(new_ep(&side, side.evd, 1), server));
            begun++;
            continue;
        }
        DAT_EVENT event = expect(side.evd, DAT_CONNECTION_EVENT_NON_PEER_REJECTED);
        MUST(dat_ep_free(event.event_data.connect_event_data.ep_handle));
        refused++;
    }
    tell(report, &refused, sizeof refused);
    for (int i = 0; i < BACKLOG; i++)
        expect(side.evd, DAT_CONNECTION_EVENT_PEER_REJECTED);
    _exit(0);
}

void connect_flood(long requests) {
    /* For each request that waits, and for the code and buffers that the first one touches. */
    enum { EACH_KIB = 4, ONCE_KIB = 512 };
    struct side side;
    struct bystander bystander;
    int report[2];
    long refused;
    CHECK(requests > BACKLOG && pipe(report) == 0);
    open_side(&side);
    open_bystander(&bystander, &side);
    MUST(dat_evd_resize(side.evd, BACKLOG));
    listen_on(&side);
    long kib = resident_kib(), fds = entries("/proc/self/fd");
    pid_t child = spawn();
    if (child == 0)
        caller(&side, requests, report[1]);
    check_bystander(&bystander);
    close(report[1]);
    hear(report[0], &refused, sizeof refused);
    /* It has just been told, and the last socket may not be closed yet. */
    check_bystander(&bystander);
    kib = resident_kib() - kib;
    fds = entries("/proc/self/fd") - fds;
    printf("%ld requests to an EVD of %d: %ld refused, %+ld KiB, %+ld descriptors\n", requests,
           BACKLOG, refused, kib, fds);
    CHECK(kib <= BACKLOG * EACH_KIB + ONCE_KIB && fds <= BACKLOG);
    for (int i = 0; i < BACKLOG; i++) {
        DAT_EVENT event = expect(side.evd, DAT_CONNECTION_REQUEST_EVENT);
        MUST(dat_cr_reject(event.event_data.cr_arrival_event_data.cr_handle, 0, NULL));
    }
    expect_success(child);
    join(&bystander.friend, new_ep(&bystander.friend, bystander.friend.evd, 1), &side,
         new_ep(&side, side.evd, 1));
    close_side(&bystander.friend);
    close_side(&side);
}

enum { DEPTH = 16, LARGEST = 128 << 10 };

/* Each connection has a size of its own. */
static uint32_t message_size(long connection) {
    static const uint32_t sizes[] = {2000, LARGEST, 200, 12000};
    return sizes[connection % 4];
}

/* Sends numbered messages until no connection has taken one for a while. */
static _Noreturn void sender(struct side *server, long connections, int report) {
    enum { MOST_BYTES = 256 << 20 };
    struct side side;
    DAT_EVENT event;
    open_side(&side);
    struct region region = new_region(&side, (size_t)connections * DEPTH * LARGEST);
    DAT_EP_HANDLE *eps = calloc(connections, sizeof *eps);
    uint64_t *posted = calloc(connections, sizeof *posted);
    CHECK(eps && posted);
    for (long i = 0; i < connections; i++)
        connect_to(eps[i] = new_ep(&side, side.evd, DEPTH), side.evd, server);
    for (long turn = 0;; turn++) {
        long i = turn / DEPTH;
        if (i >= connections) {
            if (!event_within(side.evd, 500000, &event))
                break;
            CHECK(event.event_data.dto_completion_event_data.status == DAT_DTO_SUCCESS);
            i = (long)event.event_data.dto_completion_event_data.user_cookie.as_64;
        }
        size_t offset = (i * DEPTH + posted[i] % DEPTH) * LARGEST;
        DAT_LMR_TRIPLET segment = {region.local.virtual_address + offset, message_size(i),
                                   region.local.lmr_context};
        memcpy(region.bytes + offset, &posted[i], sizeof *posted);
        MUST(dat_ep_post_send(eps[i], 1, &segment, cookie(i), 0));
        CHECK(++posted[i] * message_size(i) < MOST_BYTES);
    }
    tell(report, posted, connections * sizeof *posted);
    while (next_event(side.evd).event_number == DAT_DTO_COMPLETION_EVENT)
        continue;
    _exit(0);
}

void send_flood(long connections) {
    enum { MOST = 256, ONCE_KIB = 512 };
    static DAT_EP_HANDLE eps[MOST];
    static uint64_t posted[MOST];
    struct side side;
    struct bystander bystander;
    int report[2];
    uint64_t total = 0;
    CHECK(connections <= MOST && pipe(report) == 0);
    open_side(&side);
    listen_on(&side);
    open_bystander(&bystander, &side);
    struct region region = new_region(&side, LARGEST);
    DAT_EVD_HANDLE evd = new_evd(&side);
    long each_kib = is_verbs(&side) ? 64 : is_tcp(&side) ? 4352 : 196, kib = resident_kib();
    pid_t child = spawn();
    if (child == 0)
        sender(&side, connections, report[1]);
    close(report[1]);
    for (long i = 0; i < connections; i++)
        accept_on(&side, eps[i] = new_ep(&side, evd, 1), evd, (DAT_RMR_TRIPLET){0});
    hear(report[0], posted, connections * sizeof *posted);
    kib = resident_kib() - kib;
    check_bystander(&bystander);
    for (long i = 0; i < connections; i++) {
        for (uint64_t number = 0; number < posted[i]; number++, total++) {
            MUST(dat_ep_post_recv(eps[i], 1, &region.local, cookie(0), 0));
            DAT_DTO_COMPLETION_EVENT_DATA done =
                expect(evd, DAT_DTO_COMPLETION_EVENT).event_data.dto_completion_event_data;
            CHECK(done.status == DAT_DTO_SUCCESS && done.transfered_length == message_size(i));
            CHECK(memcmp(region.bytes, &number, sizeof number) == 0);
        }
    }
    printf("%ld connections stalled with %lu unmatched Sends, at %ld KiB each; all then arrived\n",
           connections, total, kib / connections);
    CHECK(kib <= connections * each_kib + ONCE_KIB);
    close_side(&bystander.friend);
    close_side(&side);
    free(region.bytes);
    expect_success(child);
}
