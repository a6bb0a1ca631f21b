// Multi-receive buffers: two buffers on an SRQ take every message of two senders.
//   cc multi.c $(pkg-config --cflags --libs dat2) && ./a.out [IA]

#include "common.h"
#include <inttypes.h>

enum { SENDERS = 2, WORDS = 9, BUFFERS = 2, LARGEST = 8, ALIGNMENT = 4 };

static char words[WORDS][LARGEST] = {"One",    "buffer", "takes", "many", "messages",
                                     "packed", "end",    "to",    "end"};
static _Alignas(ALIGNMENT) char buffers[BUFFERS][24];

int main(int argc, char **argv) {
    struct adapter it = open_adapter(argc, argv);
    DAT_SRQ_ATTR attr = {.max_recv_dtos = BUFFERS};
    DAT_SRQ_HANDLE srq;
    TRY(dat_rudapl_srq_create_multi(it.recvs, it.pz, &attr, LARGEST, &srq));

    // With this minimum a buffer is released as soon as the next message might not fit.
    DAT_LMR_TRIPLET posted[BUFFERS];
    for (int id = 0; id < BUFFERS; id++) {
        posted[id] = enrol(&it, buffers[id], sizeof buffers[id]).local;
        TRY(dat_rudapl_post_multi_recv(srq, &posted[id], (DAT_DTO_COOKIE){.as_64 = id}, LARGEST,
                                       ALIGNMENT));
    }

    // Senders need no extension. Each sends a part of the words, and keeps their order.
    DAT_EP_HANDLE senders[SENDERS];
    for (int sender = 0; sender < SENDERS; sender++) {
        senders[sender] = create_ep(&it, NULL, NULL);
        join(&it, senders[sender], create_ep(&it, NULL, srq));
    }
    DAT_LMR_CONTEXT key = enrol(&it, words, sizeof words).local.lmr_context;
    for (int n = 0; n < WORDS; n++) {
        DAT_LMR_TRIPLET word = {(uintptr_t)words[n], strnlen(words[n], LARGEST), key};
        TRY(dat_ep_post_send(senders[n * SENDERS / WORDS], 1, &word, (DAT_DTO_COOKIE){0},
                             DAT_COMPLETION_SUPPRESS_FLAG));
    }

    for (int received = 0; received < WORDS;) {
        DAT_EVENT event;
        DAT_COUNT more;
        TRY(dat_evd_wait(it.recvs, DAT_TIMEOUT_INFINITE, 1, &event, &more));
        DAT_DTO_COMPLETION_EVENT_DATA dto = event.event_data.dto_completion_event_data;
        DAT_RUDAPL_EVENT_DATA data = dat_rudapl_event_data(&event);
        int id = (int)dto.user_cookie.as_64, offset = (int)(data.address - (uintptr_t)buffers[id]);
        if (dto.status != DAT_DTO_SUCCESS) {
            errx(1, "event %#x has status %d", event.event_number, dto.status);
        } else if (event.event_number == DAT_RUDAPL_MESSAGE_EVENT) {
            printf("Buffer %d, offset %2d: %.*s\n", id, offset, (int)dto.transfered_length,
                   buffers[id] + offset);
            received++;
        } else {
            // All of its messages have been seen, so it can go back at once.
            printf("Buffer %d is released after %" PRIu64 " messages.\n", id, data.messages);
            TRY(dat_rudapl_post_multi_recv(srq, &posted[id], dto.user_cookie, LARGEST, ALIGNMENT));
        }
    }

    TRY(dat_ia_close(it.ia, DAT_CLOSE_ABRUPT_FLAG)); // Frees everything else too.
}
