// A server with a worker thread on each of two devices, behind one service point.
//   cc devices.c -pthread $(pkg-config --cflags --libs dat2) && ./a.out [IA]
//
// The main thread listens on the IA's default device, and deals the connections out to the workers.
// It also plays their clients. All share one LMR.

#include <dat2/dat_rudapl_extensions.h>
#include <pthread.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define TRY(call) check(call, #call)

enum { WORKERS = 2, REQUESTS = 100, PATIENCE_US = 60000000 };

struct worker {
    pthread_t thread;
    DAT_RUDAPL_DEVICE_HANDLE device;
    DAT_HANDLE evd, ep, client;
    int served;
};

// What each worker takes in and sends back, and the same for its client.
static struct { _Alignas(64) uint64_t asked, square, question, answer; } memory[WORKERS];
static struct worker workers[WORKERS];
static DAT_LMR_CONTEXT key;

static void check(DAT_RETURN status, const char *call) {
    const char *type = "", *subtype = "";
    if (status != DAT_SUCCESS) {
        dat_strerror(status, &type, &subtype);
        fprintf(stderr, "%s: %s %s\n", call, type, subtype);
        exit(1);
    }
}

static void post_recv(DAT_EP_HANDLE ep, const uint64_t *word) {
    DAT_LMR_TRIPLET segment = {(uintptr_t)word, sizeof *word, key};
    TRY(dat_ep_post_recv(ep, 1, &segment, (DAT_DTO_COOKIE){0}, DAT_COMPLETION_DEFAULT_FLAG));
}

static void post_send(DAT_EP_HANDLE ep, const uint64_t *word) {
    DAT_LMR_TRIPLET segment = {(uintptr_t)word, sizeof *word, key};
    TRY(dat_ep_post_send(ep, 1, &segment, (DAT_DTO_COOKIE){0}, DAT_COMPLETION_SUPPRESS_FLAG));
}

static DAT_EVENT expect(DAT_EVD_HANDLE evd, DAT_EVENT_NUMBER number) {
    DAT_EVENT event;
    DAT_COUNT more;
    TRY(dat_evd_wait(evd, PATIENCE_US, 1, &event, &more));
    if (event.event_number != number) {
        fprintf(stderr, "Event %#x came in place of %#x.\n", event.event_number, number);
        exit(1);
    }
    return event;
}

// Squares numbers until the connection ends. No other thread calls on this device meanwhile.
static void *serve(void *argument) {
    struct worker *self = argument;
    for (long place = self - workers;;) {
        DAT_BOOLEAN worked;
        DAT_EVENT event;
        TRY(dat_rudapl_device_progress(self->device, &worked));
        if (dat_evd_dequeue(self->evd, &event) != DAT_SUCCESS) {
            if (!worked) {
                sched_yield(); // A runtime would run its other tasks here.
            }
        } else if (event.event_number == DAT_DTO_COMPLETION_EVENT) {
            if (event.event_data.dto_completion_event_data.status == DAT_DTO_SUCCESS) {
                memory[place].square = memory[place].asked * memory[place].asked;
                post_recv(self->ep, &memory[place].asked);
                post_send(self->ep, &memory[place].square);
                self->served++;
            }
        } else if (event.event_number != DAT_CONNECTION_EVENT_ESTABLISHED) {
            return NULL;
        }
    }
}

int main(int argc, char **argv) {
    DAT_HANDLE ia, async_evd = DAT_HANDLE_NULL, pz, lmr, evd, psp;
    DAT_IA_ATTR attr;
    DAT_CONN_QUAL port;
    TRY(dat_ia_open(argc > 1 ? argv[1] : "rudapl-shm", 8, &async_evd, &ia));
    TRY(dat_ia_query(ia, NULL, DAT_IA_FIELD_ALL, &attr, 0, NULL));
    TRY(dat_pz_create(ia, &pz));
    TRY(dat_lmr_create(ia, DAT_MEM_TYPE_VIRTUAL, (DAT_REGION_DESCRIPTION){.for_va = memory},
                       sizeof memory, pz,
                       DAT_MEM_PRIV_LOCAL_READ_FLAG | DAT_MEM_PRIV_LOCAL_WRITE_FLAG, DAT_VA_TYPE_VA,
                       &lmr, &key, NULL, NULL, NULL));
    DAT_EVD_FLAGS streams = DAT_EVD_CONNECTION_FLAG | DAT_EVD_DTO_FLAG;
    TRY(dat_evd_create(ia, 16, NULL, streams | DAT_EVD_CR_FLAG, &evd));
    TRY(dat_psp_create_any(ia, &port, evd, DAT_PSP_CONSUMER_FLAG, &psp));

    DAT_RUDAPL_DEVICE_ATTR wanted = {.send_depth = 32,
                                     .recv_depth = 4,
                                     .completion_depth = 64,
                                     .flags = DAT_RUDAPL_DEVICE_MANUAL_PROGRESS |
                                              DAT_RUDAPL_DEVICE_SINGLE_THREAD};
    for (int place = 0; place < WORKERS; place++) {
        struct worker *worker = &workers[place];
        TRY(dat_rudapl_device_create(ia, &wanted, &worker->device));
        // A length of 0 and null attributes take the device's depths. The EP goes where its EVD is.
        TRY(dat_rudapl_evd_create(worker->device, 0, NULL, streams, &worker->evd));
        TRY(dat_ep_create(ia, pz, worker->evd, worker->evd, worker->evd, NULL, &worker->ep));
        post_recv(worker->ep, &memory[place].asked);

        TRY(dat_ep_create(ia, pz, evd, evd, evd, NULL, &worker->client));
        TRY(dat_ep_connect(worker->client, attr.ia_address_ptr, port, PATIENCE_US, 0, NULL,
                           DAT_QOS_BEST_EFFORT, DAT_CONNECT_DEFAULT_FLAG));
        DAT_EVENT request = expect(evd, DAT_CONNECTION_REQUEST_EVENT);
        TRY(dat_cr_accept(request.event_data.cr_arrival_event_data.cr_handle, worker->ep, 0, NULL));
        if (pthread_create(&worker->thread, NULL, serve, worker) != 0) {
            fputs("There is no thread for a worker.\n", stderr);
            return 1;
        }
        expect(evd, DAT_CONNECTION_EVENT_ESTABLISHED);
    }

    uint64_t sum = 0;
    for (int number = 1; number <= REQUESTS; number++) {
        int place = number % WORKERS;
        memory[place].question = (uint64_t)number;
        post_recv(workers[place].client, &memory[place].answer);
        post_send(workers[place].client, &memory[place].question);
        expect(evd, DAT_DTO_COMPLETION_EVENT);
        sum += memory[place].answer;
    }

    for (int place = 0; place < WORKERS; place++) {
        struct worker *worker = &workers[place];
        DAT_RUDAPL_DEVICE_ATTR granted;
        TRY(dat_ep_disconnect(worker->client, DAT_CLOSE_ABRUPT_FLAG));
        pthread_join(worker->thread, NULL);
        TRY(dat_rudapl_device_query(worker->device, &granted));
        printf("Device %d, with a send depth of %d, served %d requests.\n", place,
               granted.send_depth, worker->served);
        TRY(dat_ep_free(worker->ep));
        TRY(dat_evd_free(worker->evd));
        TRY(dat_rudapl_device_free(worker->device));
    }
    printf("The squares up to %d add up to %llu.\n", REQUESTS, (unsigned long long)sum);
    TRY(dat_ia_close(ia, DAT_CLOSE_ABRUPT_FLAG));
    return 0;
}
