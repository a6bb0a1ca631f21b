/* Kills a peer at a random point of its connect, transfers and disconnect. The survivor must get
 * one event for the end of each connection and each transfer back once, and a bystander must carry
 * on. */
#include "soak.h"

#include <signal.h>
#include <sys/wait.h>
#include <time.h>

enum { DEPTH = 8, SIZE = 256 << 10 };

struct connection {
    DAT_EP_HANDLE ep;
    /* Of Recvs, then of requests. */
    uint64_t posted[2], completed[2];
    bool established, ended;
};

static struct region region;
static uint64_t random_state;

static void post(struct connection *connection, int is_request) {
    DAT_LMR_TRIPLET segment = region.local;
    DAT_DTO_COOKIE name = cookie(connection->posted[is_request]++ * 2 + is_request);
    if (is_request) {
        segment.segment_length = SIZE >> next_random(&random_state) % 18;
        MUST(dat_ep_post_send(connection->ep, 1, &segment, name, 0));
    } else {
        MUST(dat_ep_post_recv(connection->ep, 1, &segment, name, 0));
    }
}

static struct connection *new_connection(const struct side *side) {
    struct connection *connection = calloc(1, sizeof *connection);
    CHECK(connection);
    connection->ep = new_ep(side, side->evd, DEPTH);
    MUST(dat_set_consumer_context(connection->ep, (DAT_CONTEXT){.as_ptr = connection}));
    for (int i = 0; i < DEPTH; i++)
        post(connection, 0);
    return connection;
}

/* Keeps the queues full. Returns whether the event is the last that its connection may have. */
static bool handle(const DAT_EVENT *event) {
    DAT_DTO_COMPLETION_EVENT_DATA done = event->event_data.dto_completion_event_data;
    DAT_CONTEXT context;
    /* This fails for an event after the last, since the endpoint has then been freed. */
    MUST(dat_get_consumer_context(done.ep_handle, &context));
    struct connection *connection = context.as_ptr;
    if (event->event_number == DAT_DTO_COMPLETION_EVENT) {
        int is_request = (int)(done.user_cookie.as_64 % 2);
        CHECK(done.user_cookie.as_64 / 2 == connection->completed[is_request]++);
        if (done.status == DAT_DTO_SUCCESS)
            post(connection, is_request);
    } else if (event->event_number == DAT_CONNECTION_EVENT_ESTABLISHED) {
        CHECK(!connection->established && !connection->ended);
        connection->established = true;
        for (int i = 0; i < DEPTH; i++)
            post(connection, 1);
    } else {
        CHECK(!connection->ended);
        CHECK(connection->established !=
              (event->event_number == DAT_CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR));
        connection->ended = true;
    }
    if (!connection->ended ||
        memcmp(connection->posted, connection->completed, sizeof connection->posted) != 0)
        return false;
    MUST(dat_ep_free(connection->ep));
    free(connection);
    return true;
}

static _Noreturn void victim(struct side *server) {
    struct side side;
    timer_t timer;
    open_side(&side);
    region = new_region(&side, SIZE);
    struct connection *connection = new_connection(&side);
    DAT_EP_HANDLE ep = connection->ep;
    /* From 1 microsecond to 30 milliseconds, evenly in the logarithm. */
    long delay = (1000 + (long)(next_random(&random_state) % 1000))
                 << next_random(&random_state) % 15;
    struct sigevent death = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
    struct itimerspec when = {.it_value.tv_nsec = delay};
    CHECK(timer_create(CLOCK_MONOTONIC, &death, &timer) == 0 &&
          timer_settime(timer, 0, &when, NULL) == 0);
    MUST(start_connect(ep, server));
    for (long left = 1 + (long)(next_random(&random_state) % 200); left > 0; left--) {
        DAT_EVENT event = next_event(side.evd);
        CHECK(!handle(&event));
    }
    MUST(dat_ep_disconnect(ep, next_random(&random_state) % 2));
    for (;;)
        pause();
}

static void exchange(const struct side *from, DAT_EP_HANDLE sender, const struct side *to,
                     DAT_EP_HANDLE receiver) {
    MUST(dat_ep_post_recv(receiver, 0, NULL, cookie(0), 0));
    MUST(dat_ep_post_send(sender, 0, NULL, cookie(0), 0));
    for (int i = 0; i < 2; i++) {
        DAT_EVENT event = expect((i ? to : from)->evd, DAT_DTO_COMPLETION_EVENT);
        CHECK(event.event_data.dto_completion_event_data.status == DAT_DTO_SUCCESS);
    }
}

void kills(long rounds) {
    struct side server, friend, host;
    long accepted = 0, ended = 0, by_event[16] = {0};
    open_side(&server);
    listen_on(&server);
    region = new_region(&server, SIZE);
    /* The bystander ends on the server's IA, with an EVD and a service point of its own. */
    host = server;
    host.evd = new_evd(&server);
    listen_on(&host);
    open_side(&friend);
    DAT_EP_HANDLE near = new_ep(&host, host.evd, 1), far = new_ep(&friend, friend.evd, 1);
    join(&friend, far, &host, near);

    for (long round = 0; round < rounds; round++) {
        random_state = seed * 1000003 + round;
        pid_t child = spawn();
        if (child == 0)
            victim(&server);
        double deadline = seconds() + PATIENCE_US / 1e6;
        for (int status; child != 0 || ended < accepted;) {
            DAT_EVENT event;
            DAT_COUNT more;
            CHECK(seconds() < deadline);
            if (dat_evd_wait(server.evd, 1000, 1, &event, &more) != DAT_SUCCESS) {
                if (child != 0 && waitpid(child, &status, WNOHANG) == child) {
                    CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
                    child = 0;
                }
            } else if (event.event_number == DAT_CONNECTION_REQUEST_EVENT) {
                MUST(dat_cr_accept(event.event_data.cr_arrival_event_data.cr_handle,
                                   new_connection(&server)->ep, 0, NULL));
                accepted++;
            } else {
                by_event[event.event_number % 16]++;
                ended += handle(&event);
            }
        }
        exchange(&friend, far, &host, near);
    }
    CHECK(accepted > 0);
    close_side(&friend);
    close_side(&server);
    printf("%ld peers killed: %ld during the accept, %ld connected, %ld after their disconnect\n",
           rounds, by_event[DAT_CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR % 16],
           by_event[DAT_CONNECTION_EVENT_BROKEN % 16],
           by_event[DAT_CONNECTION_EVENT_DISCONNECTED % 16]);
}
