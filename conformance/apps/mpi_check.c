// Moves patterned data by each kind of MPI operation, and checks every byte that arrives.

#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

enum { KIB = 1024, MIB = KIB * KIB, BURST = 200 };

static int rank, ranks, left, right;

static _Noreturn void fail(const char *what, size_t size, size_t at) {
    fprintf(stderr, "FAILED rank %d: %s of %zu bytes, at %zu\n", rank, what, size, at);
    MPI_Abort(MPI_COMM_WORLD, 1);
    exit(1);
}

// Depends on the high bits of the offset too, so that a misplaced page shows.
static uint8_t pattern(size_t at, unsigned seed) {
    return (uint8_t)(((uint32_t)at + seed * 40503U) * 2654435761U >> 24);
}

static void fill(uint8_t *bytes, size_t size, unsigned seed) {
    for (size_t at = 0; at < size; at++) {
        bytes[at] = pattern(at, seed);
    }
}

static void check(const char *what, const uint8_t *bytes, size_t size, unsigned seed) {
    for (size_t at = 0; at < size; at++) {
        if (bytes[at] != pattern(at, seed)) {
            fail(what, size, at);
        }
    }
}

// Each step allocates afresh, which exercises MPI's registration cache and its malloc hooks.
static uint8_t *allocate(size_t size) {
    uint8_t *bytes = calloc(size, 1);
    if (!bytes) {
        fail("allocation", size, 0);
    }
    return bytes;
}

static void passed(const char *phase) {
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) {
        printf("%s passed on %d ranks\n", phase, ranks);
        fflush(stdout);
    }
}

static void pass_round_the_ring(int size) {
    uint8_t *out = allocate(size);
    uint8_t *in = allocate(size);
    MPI_Status status;
    int received = 0;
    fill(out, size, size + rank);
    MPI_Sendrecv(out, size, MPI_BYTE, right, 0, in, size, MPI_BYTE, left, 0, MPI_COMM_WORLD,
                 &status);
    MPI_Get_count(&status, MPI_BYTE, &received);
    if (received != size) {
        fail("length", size, received);
    }
    check("Sendrecv", in, size, size + left);
    free(out);
    free(in);
}

// More messages than MPI has buffers for, with one tag: they must arrive in order.
static void send_a_burst(void) {
    uint8_t *out = allocate((size_t)BURST * KIB);
    uint8_t in[KIB];
    MPI_Request requests[BURST];
    for (int n = 0; n < BURST; n++) {
        uint8_t *message = out + (size_t)n * KIB;
        fill(message, KIB, n * ranks + rank);
        MPI_Isend(message, KIB, MPI_BYTE, right, 1, MPI_COMM_WORLD, &requests[n]);
    }
    for (int n = 0; n < BURST; n++) {
        MPI_Recv(in, KIB, MPI_BYTE, MPI_ANY_SOURCE, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        check("burst", in, KIB, n * ranks + left);
    }
    MPI_Status statuses[BURST];
    MPI_Waitall(BURST, requests, statuses);
    free(out);
}

static void point_to_point(void) {
    for (int size = 1; size <= 16 * MIB; size *= 2) {
        pass_round_the_ring(size);
        if (size <= MIB) {
            pass_round_the_ring(size + size / 2 + 1);
        }
    }
    send_a_burst();
    passed("point-to-point");
}

static void broadcast(int size) {
    uint8_t *bytes = allocate(size);
    for (int root = 0; root < ranks; root++) {
        if (rank == root) {
            fill(bytes, size, root);
        }
        MPI_Bcast(bytes, size, MPI_BYTE, root, MPI_COMM_WORLD);
        check("Bcast", bytes, size, root);
    }
    free(bytes);
}

static void exchange_with_all(int size) {
    uint8_t *out = allocate((size_t)size * ranks);
    uint8_t *in = allocate((size_t)size * ranks);
    for (int peer = 0; peer < ranks; peer++) {
        fill(out + (size_t)peer * size, size, rank * ranks + peer);
    }
    MPI_Alltoall(out, size, MPI_BYTE, in, size, MPI_BYTE, MPI_COMM_WORLD);
    for (int peer = 0; peer < ranks; peer++) {
        check("Alltoall", in + (size_t)peer * size, size, peer * ranks + rank);
    }
    MPI_Allgather(out, size, MPI_BYTE, in, size, MPI_BYTE, MPI_COMM_WORLD);
    for (int peer = 0; peer < ranks; peer++) {
        check("Allgather", in + (size_t)peer * size, size, peer * ranks);
    }
    free(out);
    free(in);
}

static void reduce(int size) {
    uint8_t *bytes = allocate(size);
    fill(bytes, size, rank);
    MPI_Allreduce(MPI_IN_PLACE, bytes, size, MPI_BYTE, MPI_BXOR, MPI_COMM_WORLD);
    // Taking out the others' shares must leave this rank's own.
    for (int peer = 0; peer < ranks; peer++) {
        for (int at = 0; peer != rank && at < size; at++) {
            bytes[at] ^= pattern(at, peer);
        }
    }
    check("Allreduce", bytes, size, rank);
    free(bytes);
}

static void collectives(void) {
    for (int size = 1; size <= MIB; size *= 32) {
        broadcast(size);
        exchange_with_all(size);
        reduce(size);
    }
    passed("collectives");
}

static void put_and_get(int size) {
    uint8_t *exposed = allocate(size);
    uint8_t *local = allocate(size);
    MPI_Win window;
    MPI_Win_create(exposed, size, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    fill(local, size, rank);
    MPI_Win_fence(0, window);
    MPI_Put(local, size, MPI_BYTE, right, 0, size, MPI_BYTE, window);
    MPI_Win_fence(0, window);
    check("Put", exposed, size, left);
    memset(local, 0, size);
    MPI_Get(local, size, MPI_BYTE, right, 0, size, MPI_BYTE, window);
    MPI_Win_fence(0, window);
    check("Get", local, size, rank);
    MPI_Win_free(&window);
    free(exposed);
    free(local);
}

static void accumulate_under_lock(void) {
    const long rounds = 10;
    long total = 0;
    long share = rank + 1;
    MPI_Win window;
    MPI_Win_create(&total, sizeof total, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    for (long round = 0; round < rounds; round++) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
        MPI_Accumulate(&share, 1, MPI_LONG, 0, 0, 1, MPI_LONG, MPI_SUM, window);
        MPI_Win_unlock(0, window);
    }
    MPI_Win_free(&window);
    if (rank == 0 && total != rounds * ranks * (ranks + 1) / 2) {
        fail("Accumulate", sizeof total, total);
    }
}

static void one_sided(void) {
    for (int size = 1; size <= MIB; size *= 32) {
        put_and_get(size);
    }
    accumulate_under_lock();
    passed("one-sided");
}

// The child must neither hang nor disturb the connections that its parent goes on to use.
static void run_a_child(void) {
    int status = system("exit 7");
    if (!WIFEXITED(status) || WEXITSTATUS(status) != 7) {
        fail("system", 0, status);
    }
    pass_round_the_ring(1);
    pass_round_the_ring(MIB);
    passed("system");
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    left = (rank + ranks - 1) % ranks;
    right = (rank + 1) % ranks;
    point_to_point();
    run_a_child();
    collectives();
    one_sided();
    MPI_Finalize();
    return 0;
}
