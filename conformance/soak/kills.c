/* A peer is killed, or calls exit from another thread with everything open. The survivor must get
 * one event for the end of the connection and each transfer back once, and a bystander must carry
 * on. */
#include "victim.h"

#include <signal.h>
#include <sys/wait.h>

enum outcome { UNHEARD, UNCONNECTED, BROKEN, DISCONNECTED, OUTCOMES };

static enum outcome judge(const struct connection *it) {
    if (!it->begun)
        return UNHEARD;
    if (it->established) {
        CHECK(it->end == DAT_CONNECTION_EVENT_BROKEN ||
              it->end == DAT_CONNECTION_EVENT_DISCONNECTED);
        return it->end == DAT_CONNECTION_EVENT_BROKEN ? BROKEN : DISCONNECTED;
    }
    DAT_EVENT_NUMBER failure = it->is_active ? DAT_CONNECTION_EVENT_NON_PEER_REJECTED
                                             : DAT_CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR;
    if (it->end != failure)
        fprintf(stderr, "the attempt ended with event %#x\n", it->end);
    CHECK(it->end == failure);
    return UNCONNECTED;
}

static void strike(enum fate fate, long rounds) {
    struct side side;
    struct bystander bystander;
    long outcomes[OUTCOMES] = {0};
    double pace = connect_pace();
    open_side(&side);
    open_bystander(&bystander, &side);
    for (long round = 0; round < rounds; round++) {
        struct connection it;
        DAT_EVENT event;
        DAT_PSP_HANDLE psp;
        MUST(dat_psp_create_any(side.ia, &side.qualifier, side.evd, DAT_PSP_CONSUMER_FLAG, &psp));
        pid_t child = start_victim(&it, &side, fate, round, pace);
        double deadline = seconds() + PATIENCE_US / 1e6;
        for (int status;;) {
            if (seconds() >= deadline) {
                fprintf(stderr,
                        "round %ld: child %d, established %d, end %#x, %lu of %lu requests back\n",
                        round, child, it.established, it.end, it.completed[1], it.posted[1]);
                CHECK(!"it has settled");
            }
            if (event_within(side.evd, 1000, &event)) {
                handle(&it, &event);
            } else if (child != 0 && waitpid(child, &status, WNOHANG) == child) {
                CHECK(fate == EXITS ? status == 0
                                    : WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
                /* Its request may still be on the way, and must not join the next round. */
                MUST(dat_psp_free(psp));
                child = 0;
            } else if (child == 0 && is_settled(&it)) {
                break;
            }
        }
        outcomes[judge(&it)]++;
        check_bystander(&bystander);
        CHECK(!event_within(side.evd, 0, &event));
        free_connection(&it);
    }
    CHECK(outcomes[BROKEN] + outcomes[DISCONNECTED] > 0);
    /* An exit disconnects, unless it comes in mid-handshake or is starved of the IA's lock. */
    CHECK(fate != EXITS || outcomes[BROKEN] * 3 <= outcomes[DISCONNECTED]);
    close_side(&bystander.friend);
    close_side(&side);
    printf("%ld peers %s: %ld unheard, %ld in the handshake, %ld broken, %ld disconnected\n",
           rounds, fate == EXITS ? "exited" : "killed", outcomes[UNHEARD], outcomes[UNCONNECTED],
           outcomes[BROKEN], outcomes[DISCONNECTED]);
}

void kills(long rounds) {
    strike(KILLED, rounds);
}

void exits(long rounds) {
    strike(EXITS, rounds);
}
