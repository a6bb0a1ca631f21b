/* What only a verbs device can show: verbs-device IA SCENARIO. `run` beside this file sets the
 * scene. */
#include <netinet/in.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include <dat2/udat.h>

#define CHECK(condition) check((condition), __LINE__, #condition)
#define MUST(call) CHECK((call) == DAT_SUCCESS)

enum { PATIENCE_US = 300 * 1000 * 1000, LONGEST = 4096, NOBODY = 65534 };

static DAT_IA_HANDLE ia;
static DAT_EVD_HANDLE async, control;
static DAT_PZ_HANDLE pz;
static DAT_IA_ATTR attr;
static DAT_CONN_QUAL qualifier;
static DAT_LMR_CONTEXT key;
static uint64_t words[2][LONGEST];

static void check(int holds, int line, const char *what) {
    if (!holds) {
        printf("line %d: %s\n", line, what);
        exit(1);
    }
}

static DAT_EVD_HANDLE new_evd(DAT_EVD_FLAGS flags) {
    DAT_EVD_HANDLE evd;
    MUST(dat_evd_create(ia, LONGEST, DAT_HANDLE_NULL, flags, &evd));
    return evd;
}

static DAT_EVENT next(DAT_EVD_HANDLE evd) {
    DAT_EVENT event;
    DAT_COUNT more;
    MUST(dat_evd_wait(evd, PATIENCE_US, 1, &event, &more));
    return event;
}

static DAT_RETURN enrol(void *bytes, size_t size) {
    DAT_LMR_HANDLE lmr;
    return dat_lmr_create(ia, DAT_MEM_TYPE_VIRTUAL, (DAT_REGION_DESCRIPTION){.for_va = bytes}, size,
                          pz, DAT_MEM_PRIV_ALL_FLAG, DAT_VA_TYPE_VA, &lmr, &key, NULL, NULL, NULL);
}

static DAT_LMR_TRIPLET word(int row, int place) {
    return (DAT_LMR_TRIPLET){(uintptr_t)&words[row][place], sizeof(uint64_t), key};
}

static DAT_DTO_COOKIE cookie(uint64_t value) {
    return (DAT_DTO_COOKIE){.as_64 = value};
}

/* Connects two new endpoints. The second takes its Recvs from `srq`, if there is one. */
static void join(DAT_EP_HANDLE ends[2], DAT_EVD_HANDLE recvs, DAT_EVD_HANDLE requests,
                 DAT_SRQ_HANDLE srq, int depth) {
    DAT_EP_ATTR shape = {.max_recv_dtos = depth, .max_request_dtos = depth};
    MUST(dat_ep_create(ia, pz, recvs, requests, control, &shape, &ends[0]));
    MUST(srq ? dat_ep_create_with_srq(ia, pz, recvs, requests, control, srq, &shape, &ends[1])
             : dat_ep_create(ia, pz, recvs, requests, control, &shape, &ends[1]));
    MUST(dat_ep_connect(ends[0], attr.ia_address_ptr, qualifier, PATIENCE_US, 0, NULL,
                        DAT_QOS_BEST_EFFORT, DAT_CONNECT_DEFAULT_FLAG));
    MUST(dat_cr_accept(next(control).event_data.cr_arrival_event_data.cr_handle, ends[1], 0, NULL));
    CHECK(next(control).event_number == DAT_CONNECTION_EVENT_ESTABLISHED);
    CHECK(next(control).event_number == DAT_CONNECTION_EVENT_ESTABLISHED);
}

static DAT_DTO_COMPLETION_EVENT_DATA completion(DAT_EVD_HANDLE evd) {
    return next(evd).event_data.dto_completion_event_data;
}

/* More suppressed Sends, and more Recvs, than the device holds (DAPL_WR_MAX=16) arrive in order. */
static void deep(void) {
    enum { DEPTH = 203 };
    DAT_EVD_HANDLE recvs = new_evd(DAT_EVD_DTO_FLAG), requests = new_evd(DAT_EVD_DTO_FLAG);
    DAT_EP_HANDLE ends[2];
    join(ends, recvs, requests, DAT_HANDLE_NULL, DEPTH);
    for (int i = 0; i < DEPTH; i++) {
        DAT_LMR_TRIPLET source = word(0, i);
        words[0][i] = 1000 + i;
        MUST(dat_ep_post_send(ends[0], 1, &source, cookie(i), DAT_COMPLETION_SUPPRESS_FLAG));
    }
    MUST(dat_ep_disconnect(ends[0], DAT_CLOSE_GRACEFUL_FLAG));
    for (int i = 0; i < DEPTH; i++) {
        DAT_LMR_TRIPLET sink = word(1, i);
        MUST(dat_ep_post_recv(ends[1], 1, &sink, cookie(i), DAT_COMPLETION_DEFAULT_FLAG));
    }
    for (int i = 0; i < DEPTH; i++) {
        DAT_DTO_COMPLETION_EVENT_DATA done = completion(recvs);
        CHECK(done.status == DAT_DTO_SUCCESS && done.user_cookie.as_64 == (uint64_t)i);
        CHECK(words[1][i] == words[0][i]);
    }
    CHECK(next(control).event_number == DAT_CONNECTION_EVENT_DISCONNECTED);
    CHECK(next(control).event_number == DAT_CONNECTION_EVENT_DISCONNECTED);
    DAT_EVENT event;
    CHECK(DAT_GET_TYPE(dat_evd_dequeue(requests, &event)) == DAT_QUEUE_EMPTY);
}

/* An SRQ that has grown past the device's (DAPL_WR_MAX=16) uses each buffer once, in every lap. */
static void deep_srq(void) {
    enum { DEPTH = 203 };
    DAT_EVD_HANDLE recvs = new_evd(DAT_EVD_DTO_FLAG), requests = new_evd(DAT_EVD_DTO_FLAG);
    DAT_SRQ_ATTR shape = {.max_recv_dtos = 4, .max_recv_iov = 1};
    DAT_SRQ_HANDLE srq;
    DAT_EP_HANDLE ends[2];
    MUST(dat_srq_create(ia, pz, &shape, &srq));
    join(ends, recvs, requests, srq, DEPTH);
    MUST(dat_srq_resize(srq, DEPTH));
    for (int lap = 1; lap <= 2; lap++) {
        char used[DEPTH] = {0};
        for (int i = 0; i < DEPTH; i++) {
            DAT_LMR_TRIPLET source = word(0, i), sink = word(1, i);
            words[0][i] = 1000 * lap + i;
            MUST(dat_srq_post_recv(srq, 1, &sink, cookie(i)));
            MUST(dat_ep_post_send(ends[0], 1, &source, cookie(i), DAT_COMPLETION_DEFAULT_FLAG));
        }
        for (int i = 0; i < DEPTH; i++) {
            DAT_DTO_COMPLETION_EVENT_DATA done = completion(recvs);
            uint64_t place = done.user_cookie.as_64;
            CHECK(done.status == DAT_DTO_SUCCESS && place < DEPTH && !used[place]++);
            CHECK(words[1][place] == words[0][i]);
            CHECK(completion(requests).status == DAT_DTO_SUCCESS);
        }
    }
}

/* A thousand connections on one SRQ, and so on several completion queues, each name their EP. */
static void scale(void) {
    enum { COUNT = 1000 };
    static DAT_EP_HANDLE ends[COUNT][2];
    DAT_EVD_HANDLE recvs = new_evd(DAT_EVD_DTO_FLAG), requests = new_evd(DAT_EVD_DTO_FLAG);
    DAT_SRQ_ATTR shape = {.max_recv_dtos = COUNT, .max_recv_iov = 1};
    DAT_SRQ_HANDLE srq;
    MUST(dat_srq_create(ia, pz, &shape, &srq));
    for (int i = 0; i < COUNT; i++) {
        DAT_LMR_TRIPLET sink = word(1, i);
        MUST(dat_srq_post_recv(srq, 1, &sink, cookie(i)));
        join(ends[i], recvs, requests, srq, 16);
    }
    for (int i = 0; i < COUNT; i++) {
        DAT_LMR_TRIPLET source = word(0, i);
        words[0][i] = i;
        MUST(dat_ep_post_send(ends[i][0], 1, &source, cookie(i), DAT_COMPLETION_DEFAULT_FLAG));
    }
    for (int i = 0; i < COUNT; i++) {
        DAT_DTO_COMPLETION_EVENT_DATA done = completion(recvs);
        CHECK(done.status == DAT_DTO_SUCCESS && completion(requests).status == DAT_DTO_SUCCESS);
        CHECK(done.ep_handle == ends[words[1][done.user_cookie.as_64]][1]);
    }
}

/* An ordinary user meets the limit on locked memory, and can carry on below it. */
static void locked(void) {
    enum { LIMIT = 1 << 20 };
    static char large[2 * LIMIT];
    CHECK(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){LIMIT, LIMIT}) == 0 && setuid(NOBODY) == 0);
    CHECK(DAT_GET_TYPE(enrol(large, sizeof large)) == DAT_INSUFFICIENT_RESOURCES);
    MUST(enrol(large, LIMIT / 4));
}

/* Sends go on until `run` removes the device. Then each has completed once, and both ends know. */
static void removal(void) {
    DAT_EVD_HANDLE recvs = new_evd(DAT_EVD_DTO_FLAG), requests = new_evd(DAT_EVD_DTO_FLAG);
    DAT_LMR_TRIPLET source = word(0, 0), sink = word(1, 0);
    DAT_EP_HANDLE ends[2];
    join(ends, recvs, requests, DAT_HANDLE_NULL, 16);
    CHECK(puts("connected") > 0 && fflush(stdout) == 0);
    for (uint64_t i = 0, failed = 0; !failed; i++) {
        MUST(dat_ep_post_recv(ends[1], 1, &sink, cookie(i), DAT_COMPLETION_DEFAULT_FLAG));
        MUST(dat_ep_post_send(ends[0], 1, &source, cookie(i), DAT_COMPLETION_DEFAULT_FLAG));
        DAT_DTO_COMPLETION_EVENT_DATA sent = completion(requests), received = completion(recvs);
        CHECK(sent.user_cookie.as_64 == i && received.user_cookie.as_64 == i && i < 100000000);
        failed = sent.status != DAT_DTO_SUCCESS || received.status != DAT_DTO_SUCCESS;
    }
    CHECK(next(control).event_number == DAT_CONNECTION_EVENT_BROKEN);
    CHECK(next(control).event_number == DAT_CONNECTION_EVENT_BROKEN);
    CHECK(next(async).event_number == DAT_ASYNC_ERROR_IA_CATASTROPHIC);
}

/* The IA can connect to itself. */
static void loop(void) {
    DAT_EP_HANDLE ends[2];
    join(ends, DAT_HANDLE_NULL, DAT_HANDLE_NULL, DAT_HANDLE_NULL, 1);
}

int main(int count, char **arguments) {
    static const struct {
        const char *name;
        void (*run)(void);
    } scenarios[] = {
        {"deep", deep},     {"deep-srq", deep_srq}, {"scale", scale},
        {"locked", locked}, {"removal", removal},   {"loop", loop},
    };
    size_t chosen = 0;
    CHECK(count == 3);
    while (strcmp(scenarios[chosen].name, arguments[2]) != 0) {
        CHECK(++chosen < sizeof scenarios / sizeof *scenarios);
    }
    DAT_PSP_HANDLE psp;
    MUST(dat_ia_open(arguments[1], 8, &async, &ia));
    MUST(dat_ia_query(ia, NULL, DAT_IA_FIELD_ALL, &attr, 0, NULL));
    MUST(dat_pz_create(ia, &pz));
    MUST(enrol(words, sizeof words));
    control = new_evd(DAT_EVD_CR_FLAG | DAT_EVD_CONNECTION_FLAG);
    MUST(dat_psp_create_any(ia, &qualifier, control, DAT_PSP_CONSUMER_FLAG, &psp));
    scenarios[chosen].run();
    MUST(dat_ia_close(ia, DAT_CLOSE_ABRUPT_FLAG));
    return puts("passed") < 0;
}
