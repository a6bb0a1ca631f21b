#include "victim.h"

#include <signal.h>
#include <time.h>

enum { DEPTH = 8, SIZE = 256 << 10 };
enum phase { CONNECT, TRANSFER, DISCONNECT };

static void post_recv(struct connection *it, uint64_t slot) {
    if (it->srq) {
        it->out |= 1U << slot;
        MUST(dat_srq_post_recv(it->srq, 1, &it->region.local, cookie(slot * 2)));
    } else {
        MUST(dat_ep_post_recv(it->ep, 1, &it->region.local, cookie(it->posted[0]++ * 2), 0));
    }
}

static void post_request(struct connection *it) {
    DAT_LMR_TRIPLET segment = it->region.local;
    DAT_RMR_TRIPLET remote = it->remote;
    DAT_DTO_COOKIE name = cookie(it->posted[1] * 2 + 1);
    uint64_t kind = next_random(&it->random) % 4;
    segment.segment_length = remote.segment_length = SIZE >> next_random(&it->random) % 18;
    DAT_RETURN status = kind == 0   ? dat_ep_post_rdma_write(it->ep, 1, &segment, name, &remote, 0)
                        : kind == 1 ? dat_ep_post_rdma_read(it->ep, 1, &segment, name, &remote, 0)
                                    : dat_ep_post_send(it->ep, 1, &segment, name, 0);
    /* A graceful disconnect has begun. */
    if (DAT_GET_SUBTYPE(status) == DAT_INVALID_STATE_EP_DISCPENDING)
        return;
    MUST(status);
    it->posted[1]++;
}

static void prepare(struct connection *it, struct side *side, bool has_srq, uint64_t random) {
    DAT_EP_ATTR attr = ep_attr(DEPTH);
    *it = (struct connection){.side = side, .random = random, .region = new_region(side, SIZE)};
    if (has_srq) {
        MUST(dat_srq_create(side->ia, side->pz, &(DAT_SRQ_ATTR){DEPTH, 1, 0}, &it->srq));
        MUST(dat_ep_create_with_srq(side->ia, side->pz, side->evd, side->evd, side->evd, it->srq,
                                    &attr, &it->ep));
    } else {
        it->ep = new_ep(side, side->evd, DEPTH);
    }
    for (int i = 0; i < DEPTH; i++)
        post_recv(it, i);
}

static void dial(struct connection *it, struct side *server) {
    it->is_active = it->begun = true;
    MUST(dat_ep_connect(it->ep, (DAT_IA_ADDRESS_PTR)&server->address, server->qualifier,
                        PATIENCE_US / 2, sizeof it->region.remote, &it->region.remote,
                        DAT_QOS_BEST_EFFORT, DAT_CONNECT_DEFAULT_FLAG));
}

static void answer(struct connection *it, DAT_CR_HANDLE cr) {
    DAT_CR_PARAM request;
    CHECK(!it->begun);
    it->begun = true;
    MUST(dat_cr_query(cr, DAT_CR_FIELD_ALL, &request));
    memcpy(&it->remote, request.private_data, sizeof it->remote);
    MUST(dat_cr_accept(cr, it->ep, sizeof it->region.remote, &it->region.remote));
}

static void complete(struct connection *it, DAT_DTO_COMPLETION_EVENT_DATA done) {
    uint64_t is_request = done.user_cookie.as_64 % 2, number = done.user_cookie.as_64 / 2;
    if (it->srq && !is_request) {
        CHECK(it->out & 1U << number);
        it->out &= ~(1U << number);
    } else {
        CHECK(number == it->completed[is_request]++ && number < it->posted[is_request]);
    }
    if (done.status == DAT_DTO_SUCCESS && is_request)
        post_request(it);
    else if (done.status == DAT_DTO_SUCCESS)
        post_recv(it, number);
}

void handle(struct connection *it, const DAT_EVENT *event) {
    DAT_EVENT_NUMBER number = event->event_number;
    if (number == DAT_CONNECTION_REQUEST_EVENT) {
        answer(it, event->event_data.cr_arrival_event_data.cr_handle);
        return;
    }
    /* Both kinds of event start with their endpoint. An earlier round's would be a second one. */
    CHECK(event->event_data.connect_event_data.ep_handle == it->ep);
    if (number == DAT_DTO_COMPLETION_EVENT) {
        complete(it, event->event_data.dto_completion_event_data);
    } else if (number == DAT_CONNECTION_EVENT_ESTABLISHED) {
        CHECK(!it->established && !it->end);
        it->established = true;
        if (it->is_active)
            memcpy(&it->remote, event->event_data.connect_event_data.private_data,
                   sizeof it->remote);
        for (int i = 0; i < DEPTH; i++)
            post_request(it);
    } else {
        CHECK(!it->end);
        it->end = number;
    }
}

bool is_settled(const struct connection *it) {
    DAT_SRQ_PARAM srq = {0};
    if (!it->begun)
        return true;
    if (it->srq)
        MUST(dat_srq_query(it->srq, DAT_SRQ_FIELD_ALL, &srq));
    return it->end && memcmp(it->posted, it->completed, sizeof it->posted) == 0 &&
           srq.available_dto_count == __builtin_popcount(it->out);
}

void free_connection(struct connection *it) {
    MUST(dat_ep_free(it->ep));
    if (it->srq)
        MUST(dat_srq_free(it->srq));
    MUST(dat_lmr_free(it->region.lmr));
    free(it->region.bytes);
}

static void exit_now(union sigval unused) {
    (void)unused;
    exiting = true;
    exit(0);
}

/* From a 64th of `pace` to four times it, evenly in the logarithm. */
static void strike_soon(enum fate fate, double pace, uint64_t *random) {
    double fraction = 1 + (double)(next_random(random) % 1000) / 1000;
    long delay = (long)(pace * 1e9 / 64 * fraction) << next_random(random) % 8;
    struct sigevent blow = {.sigev_notify = SIGEV_SIGNAL,
                            .sigev_signo = fate == KILLED ? SIGKILL : SIGSTOP};
    struct itimerspec when = {.it_value = {delay / 1000000000, delay % 1000000000}};
    timer_t timer;
    if (fate == EXITS)
        blow = (struct sigevent){.sigev_notify = SIGEV_THREAD, .sigev_notify_function = exit_now};
    CHECK(timer_create(CLOCK_MONOTONIC, &blow, &timer) == 0 &&
          timer_settime(timer, 0, &when, NULL) == 0);
}

/* Connects to `server`, or listens and says where on `report`. */
static _Noreturn void victim(struct side *server, int report, enum fate fate, double pace,
                             uint64_t random) {
    struct side side;
    struct connection it;
    enum phase phase = next_random(&random) % 3;
    long events = phase == CONNECT ? -1 : 1 + (long)(next_random(&random) % 60);
    open_side(&side);
    prepare(&it, &side, false, ~random);
    if (!server) {
        listen_on(&side);
        tell(report, &side, sizeof side);
    }
    if (phase == CONNECT)
        strike_soon(fate, pace, &random);
    if (server)
        dial(&it, server);
    for (;;) {
        DAT_EVENT event = next_event(side.evd);
        handle(&it, &event);
        if (it.established && --events == 0) {
            strike_soon(fate, phase == DISCONNECT ? pace / 4 : pace, &random);
            if (phase == DISCONNECT)
                MUST(dat_ep_disconnect(it.ep, next_random(&random) % 2));
        }
    }
}

pid_t start_victim(struct connection *survivor, struct side *side, enum fate fate, long round,
                   double pace) {
    uint64_t random = seed * 1000003 + round;
    bool survivor_dials = round % 2;
    struct side far;
    int report[2];
    next_random(&random);
    prepare(survivor, side, round % 4 >= 2, random);
    CHECK(pipe(report) == 0);
    pid_t child = spawn();
    if (child == 0)
        victim(survivor_dials ? NULL : side, report[1], fate, pace, random);
    close(report[1]);
    if (survivor_dials) {
        hear(report[0], &far, sizeof far);
        dial(survivor, &far);
    }
    close(report[0]);
    return child;
}

double connect_pace(void) {
    enum { TRIES = 5 };
    double least = 1;
    for (int i = 0; i < TRIES; i++) {
        struct side client, server;
        open_side(&client);
        open_side(&server);
        listen_on(&server);
        DAT_EP_HANDLE active = new_ep(&client, client.evd, 1);
        DAT_EP_HANDLE passive = new_ep(&server, server.evd, 1);
        double start = seconds();
        join(&client, active, &server, passive);
        double time = seconds() - start;
        least = time < least ? time : least;
        close_side(&client);
        close_side(&server);
    }
    return 2 * least;
}
