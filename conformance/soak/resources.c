/* What connections take from the process, that they give it back, and what happens when it runs
 * out. */
#include "soak.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/resource.h>

static long entries(const char *folder) {
    long count = 0;
    DIR *listing = opendir(folder);
    CHECK(listing);
    while (readdir(listing))
        count++;
    closedir(listing);
    return count;
}

static long mappings(void) {
    long count = 0;
    FILE *maps = fopen("/proc/self/maps", "r");
    CHECK(maps);
    for (int byte; (byte = getc(maps)) != EOF;)
        count += byte == '\n';
    fclose(maps);
    return count;
}

static void cycle(void) {
    struct side client, server;
    open_side(&client);
    open_side(&server);
    listen_on(&server);
    struct region from = new_region(&client, 64), to = new_region(&server, 64);
    DAT_EP_HANDLE active = new_ep(&client, client.evd, 1), passive = new_ep(&server, server.evd, 1);
    join(&client, active, &server, passive);
    MUST(dat_ep_post_recv(passive, 1, &to.local, cookie(0), 0));
    MUST(dat_ep_post_send(active, 1, &from.local, cookie(0), 0));
    expect(server.evd, DAT_DTO_COMPLETION_EVENT);
    close_side(&client);
    close_side(&server);
    free(from.bytes);
    free(to.bytes);
}

void leaks(long cycles) {
    /* Freed handles rest before they are used again, in under 1 MiB; the heap may keep a few
     * pieces. */
    enum { WARM_UP = 20, SLACK_KIB = 1536, SLACK_MAPPINGS = 8 };
    for (int i = 0; i < WARM_UP; i++)
        cycle();
    long fds = entries("/proc/self/fd"), maps = mappings(), kib = resident_kib();
    for (long i = 0; i < cycles; i++)
        cycle();
    fds = entries("/proc/self/fd") - fds;
    maps = mappings() - maps;
    kib = resident_kib() - kib;
    printf("after %ld cycles: %+ld descriptors, %+ld mappings, %+ld KiB\n", cycles, fds, maps, kib);
    CHECK(fds == 0 && maps <= SLACK_MAPPINGS && kib <= SLACK_KIB);
    /* ".", ".." and this thread. One that has been joined stays listed for a moment. */
    for (int tries = 0; entries("/proc/self/task") != 3; tries++, usleep(10000))
        CHECK(tries < 1000);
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
        cycle();
    }
    printf("with 0 to %ld descriptors to spare, %ld connections came about at once\n", rounds - 1,
           made);
    CHECK(made > 0 && made < rounds);
}

static _Noreturn void crowd(struct side *server, long connections) {
    struct side side;
    open_side(&side);
    struct region region = new_region(&side, 8);
    for (long i = 0; i < connections; i++) {
        DAT_EP_HANDLE ep = new_ep(&side, side.evd, 1);
        connect_to(ep, side.evd, server);
        MUST(dat_ep_post_send(ep, 1, &region.local, cookie(0), DAT_COMPLETION_SUPPRESS_FLAG));
    }
    CHECK(next_event(side.evd).event_number == DAT_CONNECTION_EVENT_DISCONNECTED);
    _exit(0);
}

/* Serves that many connections from one SRQ and one EVD. */
static void serve(long connections, bool judge_memory) {
    enum { BUFFERS = 16, LMRS_EACH = 25 };
    struct side side;
    DAT_SRQ_HANDLE srq;
    DAT_EP_ATTR attr = ep_attr(1);
    open_side(&side);
    listen_on(&side);
    pid_t child = spawn();
    if (child == 0)
        crowd(&side, connections);
    struct region region = new_region(&side, 8);
    MUST(dat_srq_create(side.ia, side.pz, &(DAT_SRQ_ATTR){BUFFERS, 1, 0}, &srq));
    for (int i = 0; i < BUFFERS; i++)
        MUST(dat_srq_post_recv(srq, 1, &region.local, cookie(0)));

    long kib = resident_kib();
    double start = seconds();
    for (long heard = 0; heard < connections;) {
        DAT_EVENT event = next_event(side.evd);
        DAT_EP_HANDLE ep = event.event_data.dto_completion_event_data.ep_handle;
        DAT_CONTEXT has_spoken;
        if (event.event_number == DAT_CONNECTION_REQUEST_EVENT) {
            MUST(dat_ep_create_with_srq(side.ia, side.pz, side.evd, side.evd, side.evd, srq, &attr,
                                        &ep));
            MUST(dat_cr_accept(event.event_data.cr_arrival_event_data.cr_handle, ep,
                               sizeof region.remote, &region.remote));
        } else if (event.event_number != DAT_CONNECTION_EVENT_ESTABLISHED) {
            CHECK(event.event_number == DAT_DTO_COMPLETION_EVENT);
            CHECK(event.event_data.dto_completion_event_data.status == DAT_DTO_SUCCESS);
            MUST(dat_get_consumer_context(ep, &has_spoken));
            CHECK(has_spoken.as_64 == 0);
            MUST(dat_set_consumer_context(ep, cookie(1)));
            MUST(dat_srq_post_recv(srq, 1, &region.local, cookie(0)));
            heard++;
        }
    }
    double each_kib = (double)(resident_kib() - kib) / (double)connections;
    printf("%ld connections: %.0f us and %.1f KiB each", connections,
           (seconds() - start) * 1e6 / (double)connections, each_kib);
    CHECK(!judge_memory || each_kib <= (has_attribute(&side, "RUDAPL_LINK", "tcp") ? 16 : 64));

    start = seconds();
    for (long i = 0; i < connections * LMRS_EACH; i++) {
        DAT_LMR_HANDLE lmr;
        MUST(dat_lmr_create(side.ia, DAT_MEM_TYPE_VIRTUAL,
                            (DAT_REGION_DESCRIPTION){.for_va = region.bytes}, 8, side.pz,
                            DAT_MEM_PRIV_ALL_FLAG, DAT_VA_TYPE_VA, &lmr, NULL, NULL, NULL, NULL));
    }
    printf("; %ld LMRs: %.1f us each\n", connections * LMRS_EACH,
           (seconds() - start) * 1e6 / (double)(connections * LMRS_EACH));
    close_side(&side);
    free(region.bytes);
    expect_success(child);
}

void scale(long connections) {
    struct rlimit limit;
    CHECK(getrlimit(RLIMIT_NOFILE, &limit) == 0);
    limit.rlim_cur = limit.rlim_max;
    CHECK(setrlimit(RLIMIT_NOFILE, &limit) == 0);
    serve((connections + 9) / 10, false);
    serve(connections, true);
}
