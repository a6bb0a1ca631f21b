// The bare mechanisms under rudapl's links, with no checks, events or locks: the limits to aim at.
//
//   probe ring|cma|tcp SIZE COUNT CORE CORE            ping-pong; prints µs one way
//   probe cma-stream|tcp-stream SIZE COUNT CORE CORE   every byte written and read; prints GB/s

#define _GNU_SOURCE
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { LINE = 64, SLOTS = 64, WINDOW = 2, SERVER = 0, CLIENT = 1 };

struct slot {
    _Alignas(LINE) _Atomic uint64_t number;
    unsigned char payload[LINE - sizeof(uint64_t)];
};

static struct slot (*rings)[SLOTS];  // One for each side to read.
static unsigned char *source, *sink; // At the same addresses in both processes.
static size_t size;
static int side, connection;
static pid_t peer;

static unsigned char pattern(uint64_t number) {
    return (unsigned char)(number % 251);
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

// Messages are numbered from 1.

static void ring_send(uint64_t number) {
    struct slot *slot = &rings[!side][number % SLOTS];
    memcpy(slot->payload, source, size);
    atomic_store_explicit(&slot->number, number, memory_order_release);
}

static void ring_receive(uint64_t number) {
    struct slot *slot = &rings[side][number % SLOTS];
    while (atomic_load_explicit(&slot->number, memory_order_acquire) != number) {
    }
    memcpy(sink, slot->payload, size);
}

static void cma_send(uint64_t number) {
    source[size - 1] = pattern(number);
    struct iovec from = {source, size}, to = {sink, size};
    if (process_vm_writev(peer, &from, 1, &to, 1, 0) != (ssize_t)size) {
        err(1, "process_vm_writev");
    }
}

static void cma_receive(uint64_t number) {
    while (__atomic_load_n(&sink[size - 1], __ATOMIC_ACQUIRE) != pattern(number)) {
    }
}

static void tcp_move(bool sending) {
    for (size_t done = 0; done < size;) {
        ssize_t moved = sending ? send(connection, source + done, size - done, MSG_DONTWAIT)
                                : recv(connection, sink + done, size - done, MSG_DONTWAIT);
        if (moved == 0 || (moved < 0 && errno != EAGAIN)) {
            errx(1, "the connection ended");
        }
        done += moved > 0 ? (size_t)moved : 0;
    }
}

static void tcp_send(__attribute__((unused)) uint64_t number) {
    tcp_move(true);
}

static void tcp_receive(__attribute__((unused)) uint64_t number) {
    tcp_move(false);
}

static void verify(uint64_t number) {
    unsigned char wrong = 0, wanted = pattern(number);
    for (size_t i = 0; i < size; i++) {
        wrong |= sink[i] ^ wanted;
    }
    if (wrong) {
        errx(1, "a message arrived damaged");
    }
}

// The sender fills one buffer while the receiver copies out of the other.
static void cma_stream_send(uint64_t number) {
    while (atomic_load(&rings[side][0].number) + WINDOW < number) {
    }
    memset(source + number % WINDOW * size, pattern(number), size);
    atomic_store(&rings[!side][0].number, number);
}

static void cma_stream_receive(uint64_t number) {
    while (atomic_load(&rings[side][0].number) < number) {
    }
    struct iovec from = {source + number % WINDOW * size, size}, to = {sink, size};
    if (process_vm_readv(peer, &to, 1, &from, 1, 0) != (ssize_t)size) {
        err(1, "process_vm_readv");
    }
    atomic_store(&rings[!side][0].number, number);
    verify(number);
}

static void tcp_stream_send(uint64_t number) {
    memset(source, pattern(number), size);
    tcp_move(true);
}

static void tcp_stream_receive(uint64_t number) {
    tcp_move(false);
    verify(number);
}

static const struct probe {
    const char *name;
    bool is_stream;
    size_t max_size;
    void (*send)(uint64_t number), (*receive)(uint64_t number);
} probes[] = {
    {"ring", false, LINE - sizeof(uint64_t), ring_send, ring_receive},
    {"cma", false, 1U << 30, cma_send, cma_receive},
    {"tcp", false, 1U << 30, tcp_send, tcp_receive},
    {"cma-stream", true, 1U << 30, cma_stream_send, cma_stream_receive},
    {"tcp-stream", true, 1U << 30, tcp_stream_send, tcp_stream_receive},
};

static int ascending(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static unsigned char *allocate(size_t length) {
    unsigned char *block = aligned_alloc(LINE, (length + LINE - 1) / LINE * LINE);
    if (!block) {
        err(1, "aligned_alloc");
    }
    return memset(block, 0xFF, length);
}

static void ping_pong(const struct probe *probe, uint64_t warm_up, uint64_t count) {
    uint64_t total = warm_up + count;
    if (side == SERVER) {
        for (uint64_t number = 1; number <= total; number++) {
            probe->receive(number);
            probe->send(number);
        }
        return;
    }
    double *stamps = (double *)allocate((total + 1) * sizeof *stamps);
    for (uint64_t number = 1; number <= total; number++) {
        probe->send(number);
        stamps[number] = now();
        probe->receive(number);
    }
    double *trips = stamps + warm_up, mean = (stamps[total] - trips[0]) / (double)count;
    for (uint64_t i = 0; i < count; i++) {
        trips[i] = trips[i + 1] - trips[i];
    }
    qsort(trips, count, sizeof *trips, ascending);
    printf("{\"median\": %f, \"mean\": %f}\n", trips[count / 2] * 1e6 / 2, mean * 1e6 / 2);
    free(stamps);
}

// The client receives, so that its clock stops when the data has been read.
static void stream(const struct probe *probe, uint64_t warm_up, uint64_t count) {
    double start = 0;
    for (uint64_t number = 1; number <= warm_up + count; number++) {
        (side == SERVER ? probe->send : probe->receive)(number);
        start = number == warm_up ? now() : start;
    }
    if (side == CLIENT) {
        printf("{\"bandwidth\": %f}\n", (double)(count * size) / (now() - start) / 1e9);
    }
}

static void connect_pair(int ends[2]) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct sockaddr *any = (struct sockaddr *)&address;
    socklen_t length = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0), on = 1;
    ends[CLIENT] = socket(AF_INET, SOCK_STREAM, 0);
    if (listener < 0 || ends[CLIENT] < 0 || bind(listener, any, length) || listen(listener, 1) ||
        getsockname(listener, any, &length) || connect(ends[CLIENT], any, length)) {
        err(1, "connecting on loopback");
    }
    ends[SERVER] = accept(listener, NULL, NULL);
    for (int end = 0; end < 2; end++) {
        if (setsockopt(ends[end], IPPROTO_TCP, TCP_NODELAY, &on, sizeof on)) {
            err(1, "TCP_NODELAY");
        }
    }
    close(listener);
}

// A spinning end would never notice that the other has failed.
static void server_ended(__attribute__((unused)) int signal) {
    _exit(1);
}

static void split(char *const cores[2]) {
    int ends[2];
    connect_pair(ends);
    // Under Yama, a child may copy from its parent only with leave. Without Yama the call fails.
    prctl(PR_SET_PTRACER, getpid());
    signal(SIGCHLD, server_ended);
    pid_t child = fork();
    if (child < 0) {
        err(1, "fork");
    }
    side = child ? CLIENT : SERVER;
    peer = child ? child : getppid();
    connection = ends[side];
    if (side == SERVER) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    }
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(strtoul(cores[side], NULL, 10), &set);
    if (sched_setaffinity(0, sizeof set, &set)) {
        err(1, "core %s", cores[side]);
    }
}

int main(int argc, char **argv) {
    const struct probe *probe = NULL;
    for (size_t i = 0; argc == 6 && i < sizeof probes / sizeof *probes; i++) {
        probe = strcmp(argv[1], probes[i].name) == 0 ? &probes[i] : probe;
    }
    if (!probe) {
        errx(2, "usage: probe ring|cma|tcp|cma-stream|tcp-stream SIZE COUNT CORE CORE");
    }
    size = strtoul(argv[2], NULL, 10);
    uint64_t count = strtoull(argv[3], NULL, 10);
    if (size < 1 || size > probe->max_size || count < 1 || count > 1U << 28) {
        errx(2, "the size or the count is out of range");
    }
    rings =
        mmap(NULL, 2 * sizeof *rings, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (rings == MAP_FAILED) {
        err(1, "mmap");
    }
    source = allocate(WINDOW * size);
    sink = allocate(size);
    split(argv + 4);
    (probe->is_stream ? stream : ping_pong)(probe, count / 10 + 1, count);
    if (side == SERVER) {
        // The client may still be copying from this process.
        pause();
    }
    signal(SIGCHLD, SIG_DFL);
    kill(peer, SIGKILL);
    waitpid(peer, NULL, 0);
    return 0;
}
