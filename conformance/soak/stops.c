/* A peer is stopped, and stays so. Every call must return without it: the survivor goes on posting,
 * frees memory that the peer was using, serves a bystander, and gets out in one of four ways. */
#include "victim.h"

#include <signal.h>
#include <sys/wait.h>

enum way_out { ABRUPT, GRACEFUL_THEN_ABRUPT, FREE, CLOSE, WAYS };

/* The documented bounds, and what a busy machine may add. */
static const double CALL_BOUND = 2.25, CLOSE_BOUND = 5, SLACK = 5;
static double slowest_call, slowest_close;

#define TIMED(slowest, statement)                                                                  \
    do {                                                                                           \
        double start = seconds();                                                                  \
        statement;                                                                                 \
        double time = seconds() - start;                                                           \
        (slowest) = time > (slowest) ? time : (slowest);                                           \
    } while (0)

/* Until the peer has taken all that it will. On a device, a stopped peer still serves Writes. */
static void go_on(struct connection *it) {
    DAT_EVENT event;
    bool came = true;
    for (int i = 0; came && i < 2000; i++) {
        TIMED(slowest_call, came = event_within(it->side->evd, 10000, &event));
        if (came)
            TIMED(slowest_call, handle(it, &event));
    }
}

static void disconnect(struct connection *it, bool gently) {
    if (gently) {
        TIMED(slowest_call, MUST(dat_ep_disconnect(it->ep, DAT_CLOSE_GRACEFUL_FLAG)));
        go_on(it);
    }
    TIMED(slowest_call, MUST(dat_ep_disconnect(it->ep, DAT_CLOSE_ABRUPT_FLAG)));
    while (!is_settled(it)) {
        DAT_EVENT event;
        TIMED(slowest_call, event = next_event(it->side->evd));
        handle(it, &event);
    }
}

void stops(long rounds) {
    double pace = connect_pace();
    long connected = 0;
    for (long round = 0; round < rounds; round++) {
        /* The victim's role goes round in four too. */
        enum way_out way = (round + round / 4) % WAYS;
        struct side side;
        struct bystander bystander;
        struct connection it;
        int status = 0;
        open_side(&side);
        listen_on(&side);
        open_bystander(&bystander, &side);
        pid_t child = start_victim(&it, &side, STOPPED, round, pace);
        for (double deadline = seconds() + PATIENCE_US / 1e6;
             waitpid(child, &status, WNOHANG | WUNTRACED) != child; go_on(&it))
            CHECK(seconds() < deadline);
        CHECK(WIFSTOPPED(status));
        go_on(&it);
        connected += it.established && !it.end;
        TIMED(slowest_call, check_bystander(&bystander));

        if (it.begun && way <= GRACEFUL_THEN_ABRUPT)
            disconnect(&it, way == GRACEFUL_THEN_ABRUPT);
        if (way != CLOSE) {
            TIMED(slowest_call, MUST(dat_lmr_free(it.region.lmr)));
            TIMED(slowest_call, MUST(dat_ep_free(it.ep)));
            TIMED(slowest_call, check_bystander(&bystander));
        }
        TIMED(slowest_close, close_side(&side));
        close_side(&bystander.friend);
        free(it.region.bytes);
        CHECK(kill(child, SIGKILL) == 0 && waitpid(child, NULL, 0) == child);
    }
    printf(
        "%ld peers stopped, %ld of them connected: the slowest call took %.3f s, and the slowest "
        "dat_ia_close %.3f s\n",
        rounds, connected, slowest_call, slowest_close);
    CHECK(connected > 0 && slowest_call < CALL_BOUND + SLACK &&
          slowest_close < CLOSE_BOUND + SLACK);
}
