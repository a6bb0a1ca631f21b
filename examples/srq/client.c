// A client knows nothing of the SRQ. After a lost connection it repeats what was not answered.

#include "common.h"

#include <unistd.h>

enum { PATIENCE = 60 * 1000 * 1000, ATTEMPTS = 1000 };

static struct adapter adapter;
static struct { struct message requests[BURST], replies[BURST]; } memory;
static uint32_t answered, window;

// The cookie of a Recv is its buffer; that of a Send is null.
static void send_request(DAT_EP_HANDLE ep, uint32_t number) {
    struct message *request = &memory.requests[number % BURST],
                   *reply = &memory.replies[number % BURST];
    *request = (struct message){.number = number};
    DAT_LMR_TRIPLET out = segment(&adapter, request), in = segment(&adapter, reply);
    TRY(dat_ep_post_recv(ep, 1, &in, (DAT_DTO_COOKIE){.as_ptr = reply},
                         DAT_COMPLETION_DEFAULT_FLAG));
    TRY(dat_ep_post_send(ep, 1, &out, (DAT_DTO_COOKIE){.as_ptr = NULL},
                         DAT_COMPLETION_DEFAULT_FLAG));
}

// Returns when the connection is over, for whatever reason.
static void converse(DAT_EP_HANDLE ep) {
    uint32_t sent = answered;
    for (;;) {
        DAT_EVENT event;
        DAT_COUNT more;
        TRY(dat_evd_wait(adapter.evd, PATIENCE, 1, &event, &more));
        if (event.event_number == DAT_DTO_COMPLETION_EVENT) {
            DAT_DTO_COMPLETION_EVENT_DATA *done = &event.event_data.dto_completion_event_data;
            const struct message *reply = done->user_cookie.as_ptr;
            if (!reply || done->status != DAT_DTO_SUCCESS) {
                continue;
            }
            if (reply->number != answered) {
                errx(1, "reply %u came in place of %u", reply->number, answered);
            }
            window = reply->slow_down ? 1 : window;
            if (++answered == REQUESTS) {
                TRY(dat_ep_disconnect(ep, DAT_CLOSE_GRACEFUL_FLAG));
            }
        } else if (event.event_number != DAT_CONNECTION_EVENT_ESTABLISHED) {
            return;
        }
        while (sent < REQUESTS && sent < answered + window) {
            send_request(ep, sent++);
        }
    }
}

void run_client(char *ia_name, struct server_address server, uint8_t id, uint32_t burst) {
    adapter = open_adapter(ia_name, &memory, sizeof memory);
    window = burst;
    for (int attempt = 0; answered < REQUESTS; attempt++) {
        if (attempt == ATTEMPTS) {
            errx(1, "client %u gives up", id);
        }
        usleep(attempt ? 10000 : 0);
        DAT_EP_HANDLE ep;
        DAT_EP_ATTR attr = ep_attributes();
        TRY(dat_ep_create(adapter.ia, adapter.pz, adapter.evd, adapter.evd, adapter.evd, &attr,
                          &ep));
        TRY(dat_ep_connect(ep, (DAT_IA_ADDRESS_PTR)&server.address, server.port, PATIENCE / 2,
                           sizeof id, &id, DAT_QOS_BEST_EFFORT, DAT_CONNECT_DEFAULT_FLAG));
        converse(ep);
        // What was posted after the end was flushed behind the connection event.
        DAT_EVENT flushed;
        while (dat_evd_dequeue(adapter.evd, &flushed) == DAT_SUCCESS) {
        }
        TRY(dat_ep_free(ep));
    }
    TRY(dat_ia_close(adapter.ia, DAT_CLOSE_ABRUPT_FLAG));
}
