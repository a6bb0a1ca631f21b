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

/* Tries a connection with only `spare` descriptors free, and says whether it came about. */
static bool connect_in_want(struct side *client, struct side *server, int spare) {
    enum { LIMIT = 256 };
    int hoard[LIMIT], count = 0, established = 0;
    DAT_EP_HANDLE active = new_ep(client, client->evd, 1), passive = new_ep(server, server->evd, 1);
    struct rlimit limit;
    CHECK(getrlimit(RLIMIT_NOFILE, &limit) == 0);
    CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){LIMIT, limit.rlim_max}) == 0);
    while (count < LIMIT && (hoard[count] = open("/dev/null", O_RDONLY)) >= 0)
        count++;
    while (spare-- > 0 && count > 0)
        close(hoard[--count]);

    DAT_RETURN status = start_connect(active, server);
    CHECK(status == DAT_SUCCESS || DAT_GET_TYPE(status) == DAT_INSUFFICIENT_RESOURCES);
    DAT_EVENT event;
    DAT_COUNT more;
    bool asked =
        status == DAT_SUCCESS && dat_evd_wait(server->evd, 200000, 1, &event, &more) == DAT_SUCCESS;
    bool accepted = false;
    if (asked) {
        DAT_RETURN answer =
            dat_cr_accept(event.event_data.cr_arrival_event_data.cr_handle, passive, 0, NULL);
        CHECK(answer == DAT_SUCCESS || DAT_GET_TYPE(answer) == DAT_INSUFFICIENT_RESOURCES);
        accepted = answer == DAT_SUCCESS;
        established +=
            accepted && next_event(server->evd).event_number == DAT_CONNECTION_EVENT_ESTABLISHED;
    }

    while (count > 0)
        close(hoard[--count]);
    CHECK(setrlimit(RLIMIT_NOFILE, &limit) == 0);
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
    long made = 0;
    for (int spare = 0; spare < rounds; spare++) {
        struct side client, server;
        open_side(&client);
        open_side(&server);
        listen_on(&server);
        made += connect_in_want(&client, &server, spare);
        close_side(&client);
        close_side(&server);
        cycle(true);
    }
    printf("with 0 to %ld descriptors to spare, %ld connections came about at once\n", rounds - 1,
           made);
    CHECK(made > 0 && made < rounds);
}
