/* That the library gives back what it takes from the process, and what happens when that runs out.
 */
#include "soak.h"

#include <fcntl.h>
#include <sys/resource.h>

void leaks(long cycles) {
    enum { WARM_UP = 20 };
    for (int i = 0; i < WARM_UP; i++)
        cycle(true);
    struct census before = take_census();
    for (long i = 0; i < cycles; i++)
        cycle(true);
    printf("after %ld cycles: ", cycles);
    CHECK(is_back_at(before));
}

enum { LIMIT = 256 };

static int hoard[LIMIT], hoarded;
static struct rlimit usual;

static void leave_only(int spare) {
    CHECK(getrlimit(RLIMIT_NOFILE, &usual) == 0);
    CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){LIMIT, usual.rlim_max}) == 0);
    while (hoarded < LIMIT && (hoard[hoarded] = open("/dev/null", O_RDONLY)) >= 0)
        hoarded++;
    while (spare-- > 0 && hoarded > 0)
        close(hoard[--hoarded]);
}

static void give_back(void) {
    while (hoarded > 0)
        close(hoard[--hoarded]);
    CHECK(setrlimit(RLIMIT_NOFILE, &usual) == 0);
}

static bool worked(DAT_RETURN status) {
    if (DAT_GET_TYPE(status) != DAT_INSUFFICIENT_RESOURCES)
        MUST(status);
    return status == DAT_SUCCESS;
}

/* Tries to open an IA and to listen with only `spare` descriptors free, and says whether it could.
 */
static bool open_in_want(int spare) {
    struct side side = {0};
    DAT_PSP_HANDLE psp;
    leave_only(spare);
    bool opened = worked(dat_ia_open((char *)ia_name, 8, &side.async, &side.ia));
    bool listens = opened && worked(dat_psp_create_any(side.ia, &side.qualifier, new_evd(&side),
                                                       DAT_PSP_CONSUMER_FLAG, &psp));
    if (opened)
        close_side(&side);
    give_back();
    return listens;
}

/* The same for a connection. */
static bool connect_in_want(struct side *client, struct side *server, int spare) {
    int established = 0;
    DAT_EP_HANDLE active = new_ep(client, client->evd, 1), passive = new_ep(server, server->evd, 1);
    leave_only(spare);
    DAT_RETURN status = start_connect(active, server);
    DAT_EVENT event;
    bool asked = worked(status) &&
                 event_within(server->evd, is_verbs(server) ? PATIENCE_US : 200000, &event);
    bool accepted = false;
    if (asked) {
        DAT_RETURN answer =
            dat_cr_accept(event.event_data.cr_arrival_event_data.cr_handle, passive, 0, NULL);
        accepted = worked(answer);
        established +=
            accepted && next_event(server->evd).event_number == DAT_CONNECTION_EVENT_ESTABLISHED;
    }

    give_back();
    if (status == DAT_SUCCESS && !accepted) {
        /* The request has waited, and nothing is lost. */
        event = asked ? event : expect(server->evd, DAT_CONNECTION_REQUEST_EVENT);
        MUST(dat_cr_accept(event.event_data.cr_arrival_event_data.cr_handle, passive, 0, NULL));
        expect(server->evd, DAT_CONNECTION_EVENT_ESTABLISHED);
    }
    if (status == DAT_SUCCESS)
        established += next_event(client->evd).event_number == DAT_CONNECTION_EVENT_ESTABLISHED;
    return established == 2;
}

void descriptors(long rounds) {
    long opened = 0, made = 0;
    /* As the process's first calls, which read dat.conf and load the provider. */
    CHECK(!open_in_want(0) && !open_in_want(1));
    cycle(true);
    long before = entries("/proc/self/fd");
    for (int spare = 0; spare < rounds; spare++) {
        struct side client, server;
        opened += open_in_want(spare);
        open_side(&client);
        open_side(&server);
        listen_on(&server);
        made += connect_in_want(&client, &server, spare);
        /* A device's connections take no descriptors. */
        CHECK(spare > 0 || made == is_verbs(&client));
        close_side(&client);
        close_side(&server);
        cycle(true);
    }
    printf("with 0 to %ld descriptors to spare, %ld IAs opened and %ld connections came about at "
           "once\n",
           rounds - 1, opened, made);
    CHECK(opened > 0 && opened < rounds && made > 0 && entries("/proc/self/fd") == before);
}
