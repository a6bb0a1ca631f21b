/* Sends, Writes, Reads and atomics of random sizes and segments, from several threads of one IA to
 * another process. Every byte is compared, and every completion must come once and in order. */
#include "soak.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <dat2/dat_ib_extensions.h>

enum { THREADS = 3, DEPTH = 16, RECVS = 6, SLOTS = 8, LARGEST = 5 << 20, ROOM = LARGEST + 64 };
enum kind { SEND, WRITE, READ, ADD };

/* The bytes of a transfer are a stretch of `pool`. */
struct content {
    uint32_t start, length;
};

struct transfer {
    enum kind kind;
    struct content content;
    uint64_t sum;
    int count;
    DAT_LMR_TRIPLET segments[SEGMENTS];
};

struct lane {
    pthread_t thread;
    int number;
    long operations, sends;
    DAT_EVD_HANDLE evd;
    DAT_EP_HANDLE ep;
    struct region region;
    DAT_RMR_TRIPLET remote;
    struct transfer transfers[DEPTH];
};

static unsigned char pool[2 * LARGEST];
static struct lane lanes[THREADS];

/* Mostly small, with enough of every size at which a provider may change its method. */
static struct content any_content(uint64_t *random) {
    uint64_t pick = next_random(random) % 4096;
    uint32_t limit = pick < 3000   ? 128
                     : pick < 3900 ? 6000
                     : pick < 4080 ? 70000
                     : pick < 4095 ? 600000
                                   : LARGEST;
    uint32_t start = next_random(random) % LARGEST;
    return (struct content){start, next_random(random) % limit};
}

/* Cuts a buffer into segments that lie in reverse order, at any alignment. */
static void lay_out(struct transfer *transfer, const struct lane *lane, int place, uint32_t length,
                    uint64_t *random) {
    DAT_VADDR end = lane->region.local.virtual_address + (DAT_VADDR)(place + 1) * ROOM;
    transfer->count = 1 + (int)(next_random(random) % SEGMENTS);
    for (int i = 0; i < transfer->count; i++) {
        uint32_t size = i + 1 == transfer->count ? length : next_random(random) % (length + 1);
        end -= size + next_random(random) % 8;
        transfer->segments[i] = (DAT_LMR_TRIPLET){end, size, lane->region.local.lmr_context};
        length -= size;
    }
}

static unsigned char *bytes_of(const struct lane *lane, DAT_LMR_TRIPLET segment) {
    return lane->region.bytes + (segment.virtual_address - lane->region.local.virtual_address);
}

static void fill_or_compare(const struct lane *lane, const struct transfer *transfer, bool fill) {
    struct content left = transfer->content;
    for (int i = 0; i < transfer->count; i++) {
        DAT_LMR_TRIPLET segment = transfer->segments[i];
        uint32_t size = segment.segment_length < left.length ? segment.segment_length : left.length;
        if (fill)
            memcpy(bytes_of(lane, segment), pool + left.start, size);
        else
            CHECK(memcmp(bytes_of(lane, segment), pool + left.start, size) == 0);
        left = (struct content){left.start + size, left.length - size};
    }
}

/* One lane polls, and the others block. */
static DAT_EVENT lane_event(const struct lane *lane, int place) {
    DAT_EVENT event;
    for (int polls = 0; lane->number == 0 && polls < 2000; polls++)
        if (dat_evd_dequeue(lane->evd, &event) == DAT_SUCCESS)
            return event;
    if (!event_within(lane->evd, PATIENCE_US, &event)) {
        fprintf(stderr,
                "lane %d is stuck after %ld Sends; kind/length in each place:", lane->number,
                lane->sends);
        for (int i = 0; i < DEPTH; i++)
            fprintf(stderr, " %d/%u", lane->transfers[i].kind, lane->transfers[i].content.length);
        fprintf(stderr, "; it waits for place %d\n", place);
        CHECK(!"an event came");
    }
    return event;
}

static void reap(struct lane *lane, long number) {
    const struct transfer *transfer = &lane->transfers[number % DEPTH];
    DAT_EVENT event = lane_event(lane, (int)(number % DEPTH));
    DAT_DTO_COMPLETION_EVENT_DATA done = event.event_data.dto_completion_event_data;
    CHECK(event.event_number ==
          (transfer->kind == ADD ? (DAT_EVENT_NUMBER)DAT_IB_DTO_EVENT : DAT_DTO_COMPLETION_EVENT));
    CHECK(done.status == DAT_DTO_SUCCESS && done.user_cookie.as_64 == (uint64_t)number);
    CHECK(done.transfered_length == transfer->content.length);
    if (transfer->kind == READ)
        fill_or_compare(lane, transfer, false);
    if (transfer->kind == ADD)
        CHECK(memcmp(bytes_of(lane, transfer->segments[0]), &transfer->sum, 8) == 0);
}

static void *initiate(void *argument) {
    struct lane *lane = argument;
    uint64_t messages = seed + lane->number, random = ~messages, sum = 0;
    struct content slots[SLOTS] = {0};
    long last_read[SLOTS] = {0};
    for (long number = 0; number < lane->operations + DEPTH; number++) {
        if (number >= DEPTH)
            reap(lane, number - DEPTH);
        if (number >= lane->operations)
            continue;
        int place = (int)(number % DEPTH), slot = (int)(next_random(&random) % SLOTS);
        struct transfer *transfer = &lane->transfers[place];
        static const enum kind mix[] = {SEND, SEND, SEND, WRITE, WRITE, READ, READ, ADD};
        transfer->kind = mix[next_random(&random) % 8];
        if (transfer->kind == WRITE)
            slots[slot] = any_content(&random);
        transfer->content = transfer->kind == SEND ? any_content(&messages) : slots[slot];
        lay_out(transfer, lane, place, transfer->content.length, &random);
        DAT_RMR_TRIPLET remote = {lane->remote.virtual_address + 8 + (DAT_VADDR)slot * ROOM + slot,
                                  transfer->content.length, lane->remote.rmr_context};
        if (transfer->kind == SEND || transfer->kind == WRITE)
            fill_or_compare(lane, transfer, true);
        if (transfer->kind == SEND) {
            lane->sends++;
            MUST(
                dat_ep_post_send(lane->ep, transfer->count, transfer->segments, cookie(number), 0));
        } else if (transfer->kind == WRITE) {
            /* DTO-8: it could overtake a Read of the same bytes. */
            int fence = number - last_read[slot] < DEPTH ? DAT_COMPLETION_BARRIER_FENCE_FLAG : 0;
            MUST(dat_ep_post_rdma_write(lane->ep, transfer->count, transfer->segments,
                                        cookie(number), &remote, fence));
        } else if (transfer->kind == READ) {
            last_read[slot] = number;
            MUST(dat_ep_post_rdma_read(lane->ep, transfer->count, transfer->segments,
                                       cookie(number), &remote, 0));
        } else {
            transfer->sum = sum;
            sum += number;
            transfer->content.length = 8;
            transfer->segments[0] =
                (DAT_LMR_TRIPLET){lane->region.local.virtual_address + (DAT_VADDR)place * ROOM, 8,
                                  lane->region.local.lmr_context};
            MUST(dat_ib_post_fetch_and_add(lane->ep, number, transfer->segments, cookie(number),
                                           &lane->remote, 0));
        }
    }
    /* A Send may complete before it has a Recv. This Read completes only after that. */
    DAT_RMR_TRIPLET first = {lane->remote.virtual_address, 8, lane->remote.rmr_context};
    MUST(dat_ep_post_rdma_read(lane->ep, 1, &lane->region.local, cookie(0), &first, 0));
    CHECK(next_event(lane->evd).event_data.dto_completion_event_data.status == DAT_DTO_SUCCESS);
    CHECK(memcmp(lane->region.bytes, &sum, 8) == 0);
    MUST(dat_ep_disconnect(lane->ep, DAT_CLOSE_GRACEFUL_FLAG));
    expect(lane->evd, DAT_CONNECTION_EVENT_DISCONNECTED);
    return NULL;
}

static void *respond(void *argument) {
    struct lane *lane = argument;
    uint64_t messages = seed + lane->number, random = messages << 8;
    for (long posted = 0;; posted++) {
        struct transfer *transfer = &lane->transfers[posted % RECVS];
        if (posted >= RECVS) {
            DAT_EVENT event = lane_event(lane, (int)(posted % RECVS));
            DAT_DTO_COMPLETION_EVENT_DATA done = event.event_data.dto_completion_event_data;
            if (event.event_number == DAT_CONNECTION_EVENT_DISCONNECTED ||
                done.status == DAT_DTO_ERR_FLUSHED)
                return NULL;
            CHECK(event.event_number == DAT_DTO_COMPLETION_EVENT && done.status == DAT_DTO_SUCCESS);
            CHECK(done.user_cookie.as_64 == (uint64_t)lane->sends++);
            CHECK(done.transfered_length == transfer->content.length);
            fill_or_compare(lane, transfer, false);
        }
        transfer->content = any_content(&messages);
        uint32_t room = transfer->content.length + next_random(&random) % 2 * 16;
        lay_out(transfer, lane, (int)(posted % RECVS), room, &random);
        MUST(dat_ep_post_recv(lane->ep, transfer->count, transfer->segments, cookie(posted), 0));
    }
}

/* Has the kernel refuse this process every copy to or from another, as a container may. */
static void refuse_copies(void) {
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 1, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_writev, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof filter / sizeof *filter, filter};
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &program) == 0);
}

/* Goes on as the first process of a new pid namespace, where the user may make one. */
static void enter_pid_namespace(void) {
    if (unshare(CLONE_NEWPID) != 0) {
        printf("skipped the pid namespace: %s\n", strerror(errno));
        return;
    }
    pid_t inside = spawn();
    if (inside != 0) {
        expect_success(inside);
        _exit(0);
    }
}

enum refusal { NEVER, BEFORE_CONNECTING, AFTER_CONNECTING, BY_PID_NAMESPACE };

/* Connects to `server`, or accepts on it, and returns the number of Sends. */
static long run_lanes(struct side *side, struct side *server, long operations,
                      enum refusal refusal) {
    long sends = 0;
    if (refusal == BEFORE_CONNECTING)
        refuse_copies();
    for (int i = 0; i < THREADS; i++) {
        struct lane *lane = &lanes[i];
        *lane = (struct lane){
            .number = i, .operations = (operations + i) / THREADS, .evd = new_evd(side)};
        lane->ep = new_ep(side, lane->evd, DEPTH);
        lane->region = new_region(side, (size_t)DEPTH * ROOM);
        if (side == server)
            accept_on(side, lane->ep, lane->evd, new_region(side, (size_t)SLOTS * ROOM).remote);
        else
            lane->remote = connect_to(lane->ep, lane->evd, server);
    }
    if (refusal == AFTER_CONNECTING)
        refuse_copies();
    for (int i = 0; i < THREADS; i++)
        CHECK(pthread_create(&lanes[i].thread, NULL, side == server ? respond : initiate,
                             &lanes[i]) == 0);
    for (int i = 0; i < THREADS; i++) {
        CHECK(pthread_join(lanes[i].thread, NULL) == 0);
        sends += lanes[i].sends;
    }
    close_side(side);
    return sends;
}

static void run(long operations, enum refusal initiator, enum refusal responder) {
    uint64_t random = seed;
    for (size_t i = 0; i < sizeof pool; i++)
        pool[i] = next_random(&random);
    pid_t first = spawn();
    if (first != 0) {
        expect_success(first);
        return;
    }
    struct side server, client;
    int report[2];
    long sent;
    open_side(&server);
    listen_on(&server);
    CHECK(pipe(report) == 0);
    pid_t second = spawn();
    if (second == 0) {
        if (initiator == BY_PID_NAMESPACE)
            enter_pid_namespace();
        open_side(&client);
        sent = run_lanes(&client, &server, operations, initiator);
        tell(report[1], &sent, sizeof sent);
        _exit(0);
    }
    long received = run_lanes(&server, &server, operations, responder);
    expect_success(second);
    hear(report[0], &sent, sizeof sent);
    CHECK(received == sent);
    _exit(0);
}

void integrity(long operations) {
    run(operations, NEVER, NEVER);
    printf("%ld operations from %d threads arrived whole and in order\n", operations, THREADS);
}

void copy_refused(long operations) {
    run(operations, BEFORE_CONNECTING, BEFORE_CONNECTING);
    run(operations, AFTER_CONNECTING, NEVER);
    run(operations, NEVER, AFTER_CONNECTING);
    run(operations, BY_PID_NAMESPACE, NEVER);
    printf("%ld operations arrived whole, in each of four ways to refuse copies\n", operations);
}
