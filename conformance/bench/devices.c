// The message rate of threads that each drive both ends of a connection, on a device of their own.
//
//   devices IA THREADS MESSAGES [single|manual|automatic|shared]
//
// Each thread is pinned, and makes 8-byte Sends until one has made MESSAGES, so that all run for
// the whole time even if their cores differ in speed. Prints the total messages per second.
// The last argument is the kind of device; with `shared`, all threads use the IA's default one.

#define _GNU_SOURCE
#include <dat2/dat_rudapl_extensions.h>
#include <err.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define TRY(call)                                                                                  \
    do {                                                                                           \
        DAT_RETURN status_ = (call);                                                               \
        if (status_ != DAT_SUCCESS) {                                                              \
            errx(1, "%s gave %#x", #call, status_);                                                \
        }                                                                                          \
    } while (0)

enum { MAX_THREADS = 256, WINDOW = 64, PATIENCE_US = 60000000 };

// Pages of their own, so that no two threads share a cache line here.
static struct lane {
    _Alignas(4096) uint64_t out[WINDOW], in[WINDOW];
    pthread_t thread;
    DAT_HANDLE device, completions, sender, receiver;
    uint64_t sent;
    double start, end;
} lanes[MAX_THREADS];

static DAT_HANDLE ia, pz;
static DAT_IA_ADDRESS_PTR address;
static DAT_LMR_CONTEXT key;
static DAT_RUDAPL_DEVICE_ATTR wanted = {WINDOW, WINDOW, 2 * WINDOW, 0};
static int is_shared;
static long messages;
static pthread_barrier_t ready;
static atomic_bool is_over;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static DAT_EVENT expect(DAT_EVD_HANDLE evd, DAT_EVENT_NUMBER number) {
    DAT_EVENT event;
    DAT_COUNT more;
    TRY(dat_evd_wait(evd, PATIENCE_US, 1, &event, &more));
    if (event.event_number != number) {
        errx(1, "event %#x came in place of %#x", event.event_number, number);
    }
    return event;
}

// Pins the thread to one of the processors that the process may use, going round them.
static void pin(long place) {
    cpu_set_t allowed, chosen;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) {
        err(1, "sched_getaffinity");
    }
    size_t cpu = 0;
    for (long left = place % CPU_COUNT(&allowed); !CPU_ISSET(cpu, &allowed) || left-- > 0;) {
        cpu++;
    }
    CPU_ZERO(&chosen);
    CPU_SET(cpu, &chosen);
    if (sched_setaffinity(0, sizeof chosen, &chosen) != 0) {
        err(1, "sched_setaffinity");
    }
}

static void connect_ends(struct lane *lane) {
    DAT_HANDLE connections, psp;
    DAT_CONN_QUAL port;
    DAT_EP_ATTR attr = {.max_message_size = sizeof *lane->out,
                        .max_recv_dtos = WINDOW,
                        .max_request_dtos = WINDOW,
                        .max_recv_iov = 1,
                        .max_request_iov = 1};
    TRY(is_shared ? dat_rudapl_device_of(ia, &lane->device)
                  : dat_rudapl_device_create(ia, &wanted, &lane->device));
    TRY(dat_rudapl_evd_create(lane->device, 2 * WINDOW, NULL, DAT_EVD_DTO_FLAG,
                              &lane->completions));
    TRY(dat_rudapl_evd_create(lane->device, 8, NULL, DAT_EVD_CR_FLAG | DAT_EVD_CONNECTION_FLAG,
                              &connections));
    TRY(dat_ep_create(ia, pz, lane->completions, lane->completions, connections, &attr,
                      &lane->sender));
    TRY(dat_ep_create(ia, pz, lane->completions, lane->completions, connections, &attr,
                      &lane->receiver));
    TRY(dat_psp_create_any(ia, &port, connections, DAT_PSP_CONSUMER_FLAG, &psp));
    TRY(dat_ep_connect(lane->sender, address, port, PATIENCE_US, 0, NULL, DAT_QOS_BEST_EFFORT,
                       DAT_CONNECT_DEFAULT_FLAG));
    DAT_EVENT request = expect(connections, DAT_CONNECTION_REQUEST_EVENT);
    TRY(dat_cr_accept(request.event_data.cr_arrival_event_data.cr_handle, lane->receiver, 0, NULL));
    expect(connections, DAT_CONNECTION_EVENT_ESTABLISHED);
    expect(connections, DAT_CONNECTION_EVENT_ESTABLISHED);
}

// Sends a window at a time, reaps both ends' completions, and checks what has arrived.
static void transfer(struct lane *lane, long count) {
    DAT_DTO_COOKIE cookie = {0};
    for (long window; count > 0 && !is_over; count -= window) {
        window = count < WINDOW ? count : WINDOW;
        for (long slot = 0; slot < window; slot++) {
            DAT_LMR_TRIPLET in = {(uintptr_t)&lane->in[slot], sizeof *lane->in, key};
            DAT_LMR_TRIPLET out = {(uintptr_t)&lane->out[slot], sizeof *lane->out, key};
            lane->out[slot] = ++lane->sent;
            TRY(dat_ep_post_recv(lane->receiver, 1, &in, cookie, DAT_COMPLETION_DEFAULT_FLAG));
            TRY(dat_ep_post_send(lane->sender, 1, &out, cookie, DAT_COMPLETION_DEFAULT_FLAG));
        }
        for (long left = 2 * window; left > 0;) {
            DAT_EVENT event;
            DAT_RETURN status = dat_evd_dequeue(lane->completions, &event);
            if (status == DAT_QUEUE_EMPTY) {
                TRY(dat_rudapl_device_progress(lane->device, NULL));
                continue;
            }
            TRY(status);
            TRY(event.event_data.dto_completion_event_data.status);
            left--;
        }
        if (memcmp(lane->in, lane->out, (size_t)window * sizeof *lane->in) != 0) {
            errx(1, "a message is damaged or out of order");
        }
    }
}

static void *run(void *argument) {
    struct lane *lane = argument;
    pin(lane - lanes);
    connect_ends(lane);
    transfer(lane, messages / 10);
    pthread_barrier_wait(&ready);
    lane->sent = 0;
    lane->start = now();
    transfer(lane, messages);
    is_over = 1;
    lane->end = now();
    return NULL;
}

static long number(const char *text) {
    char *rest;
    long value = strtol(text, &rest, 10);
    return *rest == 0 ? value : 0;
}

int main(int argc, char **argv) {
    const char *kind = argc == 5 ? argv[4] : "single";
    int is_single = strcmp(kind, "single") == 0, is_manual = strcmp(kind, "manual") == 0;
    is_shared = strcmp(kind, "shared") == 0;
    long threads = argc == 4 || argc == 5 ? number(argv[2]) : 0;
    messages = threads > 0 ? number(argv[3]) : 0;
    if (threads > MAX_THREADS || messages <= 0 ||
        !(is_single || is_manual || is_shared || strcmp(kind, "automatic") == 0)) {
        errx(2,
             "usage: devices IA THREADS MESSAGES [single|manual|automatic|shared], with 1 to %d "
             "threads",
             MAX_THREADS);
    }
    wanted.flags = (is_single || is_manual ? DAT_RUDAPL_DEVICE_MANUAL_PROGRESS : 0) |
                   (is_single ? DAT_RUDAPL_DEVICE_SINGLE_THREAD : 0);

    DAT_HANDLE async_evd = DAT_HANDLE_NULL, lmr;
    DAT_IA_ATTR attr;
    TRY(dat_ia_open(argv[1], 8, &async_evd, &ia));
    TRY(dat_ia_query(ia, NULL, DAT_IA_FIELD_ALL, &attr, 0, NULL));
    address = attr.ia_address_ptr;
    TRY(dat_pz_create(ia, &pz));
    TRY(dat_lmr_create(ia, DAT_MEM_TYPE_VIRTUAL, (DAT_REGION_DESCRIPTION){.for_va = lanes},
                       (size_t)threads * sizeof *lanes, pz, DAT_MEM_PRIV_ALL_FLAG, DAT_VA_TYPE_VA,
                       &lmr, &key, NULL, NULL, NULL));
    pthread_barrier_init(&ready, NULL, (unsigned)threads);
    for (long place = 0; place < threads; place++) {
        if (pthread_create(&lanes[place].thread, NULL, run, &lanes[place]) != 0) {
            errx(1, "cannot start a thread");
        }
    }
    double start = 0, end = 0, sent = 0;
    for (long place = 0; place < threads; place++) {
        pthread_join(lanes[place].thread, NULL);
        start = place == 0 || lanes[place].start < start ? lanes[place].start : start;
        end = lanes[place].end > end ? lanes[place].end : end;
        sent += (double)lanes[place].sent;
    }
    printf("%.0f\n", sent / (end - start));
    TRY(dat_ia_close(ia, DAT_CLOSE_ABRUPT_FLAG));
    return 0;
}
