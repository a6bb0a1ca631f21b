// Target-side completion: a target learns where its memory was written and read, and why.
//   cc notify.c $(pkg-config --cflags --libs dat2) && ./a.out [IA]

#include "common.h"

static char board[256], line[] = "Hello, target!", copy[sizeof line];
static char note[DAT_RUDAPL_MAX_ATTACHED];

// The target's side. The attached bytes are in `note`, which is the buffer of its Recv.
static void hear(const struct adapter *it) {
    DAT_EVENT event = expect(it->recvs, DAT_RUDAPL_TARGET_EVENT);
    DAT_DTO_COMPLETION_EVENT_DATA dto = event.event_data.dto_completion_event_data;
    DAT_RUDAPL_EVENT_DATA data = dat_rudapl_event_data(&event);
    size_t offset = data.target_address - (uintptr_t)board;
    printf("%s of %u bytes at offset %zu, noted \"%.*s\": %s\n",
           dto.operation == DAT_DTO_RDMA_WRITE ? "Write" : "Read", data.target_length, offset,
           (int)dto.transfered_length, note, board + offset);
}

int main(int argc, char **argv) {
    struct adapter it = open_adapter(argc, argv);
    DAT_EP_HANDLE initiator = create_ep(&it, DAT_RUDAPL_ATTR_TARGET_COMPLETION, NULL);
    DAT_EP_HANDLE target = create_ep(&it, DAT_RUDAPL_ATTR_TARGET_COMPLETION, NULL);
    join(&it, initiator, target);

    DAT_LMR_TRIPLET recv = enrol(&it, note, sizeof note).local;
    DAT_LMR_TRIPLET source = enrol(&it, line, sizeof line).local;
    DAT_LMR_TRIPLET sink = enrol(&it, copy, sizeof copy).local;
    DAT_RMR_TRIPLET place = enrol(&it, board, sizeof board).remote;
    DAT_DTO_COOKIE cookie = {0};
    place.virtual_address += 100;
    place.segment_length = sizeof line;

    TRY(dat_ep_post_recv(target, 1, &recv, cookie, DAT_COMPLETION_DEFAULT_FLAG));
    TRY(dat_rudapl_post_write_notify(initiator, 1, &source, cookie, &place, 7, "for you",
                                     DAT_COMPLETION_DEFAULT_FLAG));
    hear(&it);
    finish(&it);

    TRY(dat_ep_post_recv(target, 1, &recv, cookie, DAT_COMPLETION_DEFAULT_FLAG));
    TRY(dat_rudapl_post_read_notify(initiator, 1, &sink, cookie, &place, 6, "got it",
                                    DAT_COMPLETION_DEFAULT_FLAG));
    hear(&it);
    board[100] = '\0'; // After the event the memory is the target's again.
    finish(&it);
    printf("The initiator has read back: %s\n", copy);

    TRY(dat_ia_close(it.ia, DAT_CLOSE_ABRUPT_FLAG)); // Frees everything else too.
}
