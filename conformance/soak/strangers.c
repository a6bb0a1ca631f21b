/* Those who have not been let in must not get in. */
#include "soak.h"

#include <sys/socket.h>

#include <dat2/dat_ib_extensions.h>

/* Shared memory is for one user's processes, whichever of the two is root. */
void other_user(long rounds) {
    struct side own, far;
    DAT_EVENT event;
    int up[2], down[2];
    if (geteuid() != 0)
        skip("only root can be two users");
    CHECK(pipe(up) == 0 && pipe(down) == 0);
    pid_t child = spawn();
    int out = child ? down[1] : up[1], in = child ? up[0] : down[0];
    close(child ? up[1] : down[1]);
    if (child == 0)
        become_user(SOME_USER);
    open_side(&own);
    listen_on(&own);
    tell(out, &own, sizeof own);
    hear(in, &far, sizeof far);
    for (long i = 0; i < rounds; i++) {
        MUST(start_connect(new_ep(&own, own.evd, 1), &far));
        expect(own.evd, DAT_CONNECTION_EVENT_NON_PEER_REJECTED);
    }
    tell(out, &rounds, sizeof rounds);
    hear(in, &rounds, sizeof rounds);
    CHECK(!event_within(own.evd, 0, &event));
    close_side(&own);
    if (child == 0)
        _exit(0);
    expect_success(child);
    printf("%ld attempts each way between two users, and no request\n", rounds);
}

static DAT_EP_HANDLE new_datagram_ep(const struct side *side) {
    DAT_EP_HANDLE ep;
    DAT_EP_ATTR attr = ep_attr(1);
    attr.service_type = (DAT_SERVICE_TYPE)DAT_IB_SERVICE_TYPE_UD;
    MUST(dat_ep_create(side->ia, side->pz, side->evd, side->evd, side->evd, &attr, &ep));
    return ep;
}

/* Of the only UDP socket that this process has. */
static struct sockaddr_in udp_address(void) {
    for (int fd = 0;; fd++) {
        struct sockaddr_in address;
        socklen_t size = sizeof(int), length = sizeof address;
        int protocol;
        CHECK(fd < 1024);
        if (getsockopt(fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &size) == 0 &&
            protocol == IPPROTO_UDP && getsockname(fd, (struct sockaddr *)&address, &length) == 0)
            return address;
    }
}

/* Datagrams from one who knows a UD endpoint's port and number, but has made no lookup. */
void forgeries(long datagrams) {
    enum { GRH = 40, SIZE = 100 };
    struct side side;
    DAT_EVENT event;
    DAT_IB_EXTENSION_EVENT_DATA found;
    uint64_t random = seed;
    open_side(&side);
    listen_on(&side);
    struct region region = new_region(&side, GRH + SIZE);
    DAT_EP_HANDLE ep = new_datagram_ep(&side);
    /* The endpoint looks itself up. */
    MUST(start_connect(ep, &side));
    event = expect(side.evd, (DAT_EVENT_NUMBER)DAT_IB_UD_CONNECTION_REQUEST_EVENT);
    MUST(dat_cr_accept(event.event_data.cr_arrival_event_data.cr_handle, ep, 0, NULL));
    for (int i = 0; i < 2; i++)
        event = expect(side.evd, (DAT_EVENT_NUMBER)DAT_IB_UD_CONNECTION_EVENT_ESTABLISHED);
    memcpy(&found, event.event_extension_data, sizeof found);
    MUST(dat_ep_post_recv(ep, 1, &region.local, cookie(1), 0));

    struct sockaddr_in to = udp_address();
    int forger = socket(AF_INET, SOCK_DGRAM, 0);
    CHECK(forger >= 0);
    for (long i = 0; i < datagrams; i++) {
        /* The number is right in each word but the guess. */
        uint32_t number = htonl(found.remote_ah.qpn), guess = i % 2 ? next_random(&random) : 0;
        uint32_t words[] = {i % 4 ? guess : number, guess, number, number};
        CHECK(sendto(forger, words, sizeof words, 0, (struct sockaddr *)&to, sizeof to) > 0);
        CHECK(!event_within(side.evd, 100, &event));
    }
    DAT_LMR_TRIPLET payload = {region.local.virtual_address + GRH, SIZE, region.local.lmr_context};
    MUST(dat_ib_post_send_ud(ep, 1, &payload, &found.remote_ah, cookie(0), 0));
    do
        event = expect(side.evd, (DAT_EVENT_NUMBER)DAT_IB_DTO_EVENT);
    while (event.event_data.dto_completion_event_data.user_cookie.as_64 != 1);
    CHECK(event.event_data.dto_completion_event_data.transfered_length == GRH + SIZE);
    close(forger);
    close_side(&side);
    free(region.bytes);
    printf("%ld forged datagrams dropped, and a true one delivered\n", datagrams);
}
