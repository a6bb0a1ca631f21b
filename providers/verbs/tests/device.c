/* Queues deeper than the device's, scale, locked memory, and the removal of the device. */
#include "rig.h"

#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

enum { NOBODY = 65534 };

/* More suppressed Sends, and more Recvs, than the device holds (DAPL_WR_MAX=16) arrive in order. */
static void deep(void) {
    enum { DEPTH = 203 };
    DAT_EVD_HANDLE recvs = new_evd(DAT_EVD_DTO_FLAG), requests = new_evd(DAT_EVD_DTO_FLAG);
    DAT_EP_HANDLE ends[2];
    join(ends, recvs, requests, DAT_HANDLE_NULL, DEPTH);
    for (int i = 0; i < DEPTH; i++) {
        DAT_LMR_TRIPLET source = word(0, i);
        words[0][i] = 1000 + i;
        MUST(dat_ep_post_send(ends[0], 1, &source, cookie(i), DAT_COMPLETION_SUPPRESS_FLAG));
    }
    MUST(dat_ep_disconnect(ends[0], DAT_CLOSE_GRACEFUL_FLAG));
    for (int i = 0; i < DEPTH; i++) {
        DAT_LMR_TRIPLET sink = word(1, i);
        MUST(dat_ep_post_recv(ends[1], 1, &sink, cookie(i), DAT_COMPLETION_DEFAULT_FLAG));
    }
    for (int i = 0; i < DEPTH; i++) {
        DAT_DTO_COMPLETION_EVENT_DATA done = completion(recvs);
        CHECK(done.status == DAT_DTO_SUCCESS && done.user_cookie.as_64 == (uint64_t)i);
        CHECK(words[1][i] == words[0][i]);
    }
    CHECK(next(control).event_number == DAT_CONNECTION_EVENT_DISCONNECTED);
    CHECK(next(control).event_number == DAT_CONNECTION_EVENT_DISCONNECTED);
    DAT_EVENT event;
    CHECK(DAT_GET_TYPE(dat_evd_dequeue(requests, &event)) == DAT_QUEUE_EMPTY);
}

/* An SRQ that grows while it has buffers, and a completion that nobody has polled, uses each
 * buffer once, in every lap. No completion is polled before all of a lap's have been made. */
static void grow_srq(int depth) {
    enum { FIRST_DEPTH = 4 };
    DAT_EVD_HANDLE recvs = new_evd(DAT_EVD_DTO_FLAG), requests = new_evd(DAT_EVD_DTO_FLAG);
    DAT_SRQ_ATTR shape = {.max_recv_dtos = FIRST_DEPTH, .max_recv_iov = 1};
    DAT_SRQ_HANDLE srq;
    DAT_EP_HANDLE ends[2];
    MUST(dat_srq_create(ia, pz, &shape, &srq));
    join(ends, recvs, requests, srq, depth);
    for (int lap = 1; lap <= 2; lap++) {
        char used[LONGEST] = {0};
        for (int i = 0; i < depth; i++) {
            words[0][i] = 10000 * lap + i;
        }
        for (int i = 0; i < depth; i++) {
            DAT_LMR_TRIPLET source = word(0, 0), sink = word(1, i);
            if (i == FIRST_DEPTH) {
                MUST(dat_ep_post_send(ends[0], 1, &source, cookie(0), DAT_COMPLETION_DEFAULT_FLAG));
                MUST(dat_srq_resize(srq, depth));
            }
            MUST(dat_srq_post_recv(srq, 1, &sink, cookie(i)));
        }
        for (int i = 1; i < depth; i++) {
            DAT_LMR_TRIPLET source = word(0, i);
            MUST(dat_ep_post_send(ends[0], 1, &source, cookie(i), DAT_COMPLETION_DEFAULT_FLAG));
        }
        for (int waited = 0; ((volatile uint64_t *)words[1])[depth - 1] != words[0][depth - 1];
             waited += 1000) {
            CHECK(waited < PATIENCE_US && usleep(1000) == 0);
        }
        for (int i = 0; i < depth; i++) {
            DAT_DTO_COMPLETION_EVENT_DATA done = completion(recvs);
            uint64_t place = done.user_cookie.as_64;
            CHECK(done.status == DAT_DTO_SUCCESS && place < (uint64_t)depth && !used[place]++);
            CHECK(words[1][place] == words[0][i]);
            CHECK(completion(requests).status == DAT_DTO_SUCCESS);
        }
    }
}

/* Past the depth of the device's SRQ (DAPL_WR_MAX=16). */
static void deep_srq(void) {
    grow_srq(203);
}

/* Past the size of the completion queue that the SRQ shares. */
static void large_srq(void) {
    grow_srq(3000);
}

static DAT_DTO_COMPLETION_EVENT_DATA poll_completion(DAT_EVD_HANDLE evd) {
    DAT_EVENT event;
    for (int waited = 0; dat_evd_dequeue(evd, &event) != DAT_SUCCESS; waited += 100) {
        CHECK(waited < PATIENCE_US && usleep(100) == 0);
    }
    CHECK(event.event_number == DAT_DTO_COMPLETION_EVENT && event.evd_handle == evd);
    return event.event_data.dto_completion_event_data;
}

/* A program that only dequeues gets each completion once and in order, whether that comes straight
 * from the device or has been queued on the way: for another EVD, or behind suppressed Sends. */
static void polled(void) {
    enum { DEPTH = 40 };
    DAT_EVD_HANDLE first = new_evd(DAT_EVD_DTO_FLAG), second = new_evd(DAT_EVD_DTO_FLAG);
    DAT_SRQ_HANDLE srq;
    DAT_EP_HANDLE pairs[4][2];
    MUST(dat_srq_create(ia, pz, &(DAT_SRQ_ATTR){.max_recv_dtos = DEPTH, .max_recv_iov = 1}, &srq));
    for (int pair = 0; pair < 4; pair++) {
        join(pairs[pair], first, pair & 2 ? second : first, pair & 1 ? srq : NULL, DEPTH);
    }
    for (int lap = 0; lap < 8 * DEPTH; lap++) {
        int pair = lap % 4, count = lap / 8 + 1, suppresses = lap & 4;
        DAT_EP_HANDLE *ends = pairs[pair];
        for (int i = 0; i < count; i++) {
            DAT_LMR_TRIPLET source = word(0, i), sink = word(1, i);
            words[0][i] = 1000 * lap + i;
            MUST(pair & 1 ? dat_srq_post_recv(srq, 1, &sink, cookie(i))
                          : dat_ep_post_recv(ends[1], 1, &sink, cookie(i), 0));
            MUST(dat_ep_post_send(ends[0], 1, &source, cookie(i),
                                  suppresses && i < count - 1 ? DAT_COMPLETION_SUPPRESS_FLAG : 0));
        }
        for (int sent = suppresses ? count - 1 : 0, received = 0; sent + received < 2 * count;) {
            DAT_DTO_COMPLETION_EVENT_DATA done =
                poll_completion(pair & 2 && sent < count ? second : first);
            int is_recv = done.operation == DAT_DTO_RECEIVE, i = is_recv ? received++ : sent++;
            CHECK(done.status == DAT_DTO_SUCCESS && done.ep_handle == ends[is_recv]);
            CHECK(done.user_cookie.as_64 == (uint64_t)i && done.transfered_length == 8);
            CHECK(!is_recv || words[1][i] == words[0][i]);
        }
        DAT_SRQ_PARAM left;
        MUST(dat_srq_query(srq, DAT_SRQ_FIELD_ALL, &left));
        CHECK(left.available_dto_count == 0 && left.outstanding_dto_count == 0);
    }
}

/* A thousand connections on one SRQ, and so on several completion queues, each name their EP. */
static void scale(void) {
    enum { COUNT = 1000 };
    static DAT_EP_HANDLE ends[COUNT][2];
    DAT_EVD_HANDLE recvs = new_evd(DAT_EVD_DTO_FLAG), requests = new_evd(DAT_EVD_DTO_FLAG);
    DAT_SRQ_ATTR shape = {.max_recv_dtos = COUNT, .max_recv_iov = 1};
    DAT_SRQ_HANDLE srq;
    MUST(dat_srq_create(ia, pz, &shape, &srq));
    for (int i = 0; i < COUNT; i++) {
        DAT_LMR_TRIPLET sink = word(1, i);
        MUST(dat_srq_post_recv(srq, 1, &sink, cookie(i)));
        join(ends[i], recvs, requests, srq, 16);
    }
    for (int i = 0; i < COUNT; i++) {
        DAT_LMR_TRIPLET source = word(0, i);
        words[0][i] = i;
        MUST(dat_ep_post_send(ends[i][0], 1, &source, cookie(i), DAT_COMPLETION_DEFAULT_FLAG));
    }
    for (int i = 0; i < COUNT; i++) {
        DAT_DTO_COMPLETION_EVENT_DATA done = completion(recvs);
        CHECK(done.status == DAT_DTO_SUCCESS && completion(requests).status == DAT_DTO_SUCCESS);
        CHECK(done.ep_handle == ends[words[1][done.user_cookie.as_64]][1]);
    }
}

/* An ordinary user meets the limit on locked memory, and can carry on below it. */
static void locked(void) {
    enum { LIMIT = 1 << 20 };
    static char large[2 * LIMIT];
    CHECK(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){LIMIT, LIMIT}) == 0 && setuid(NOBODY) == 0);
    CHECK(DAT_GET_TYPE(enrol(large, sizeof large)) == DAT_INSUFFICIENT_RESOURCES);
    MUST(enrol(large, LIMIT / 4));
}

/* A process is told if it lacks the privilege for a port under 1,024. With cm=socket the port is
 * 1,000 above the qualifier, so most small pids need none. */
static void low_qualifier(void) {
    DAT_PSP_HANDLE psp;
    for (DAT_CONN_QUAL low = 1; low <= 1024; low++) {
        DAT_RETURN result = dat_psp_create(ia, low, control, DAT_PSP_CONSUMER_FLAG, &psp);
        if (result == DAT_SUCCESS) {
            printf("the least qualifier is %d\n", (int)low);
            return;
        }
        CHECK(DAT_GET_TYPE(result) == DAT_PRIVILEGES_VIOLATION);
    }
}

/* Sends go on until the harness removes the device. Then each has completed once, and both ends
 * know. */
static void removal(void) {
    DAT_EVD_HANDLE recvs = new_evd(DAT_EVD_DTO_FLAG), requests = new_evd(DAT_EVD_DTO_FLAG);
    DAT_LMR_TRIPLET source = word(0, 0), sink = word(1, 0);
    DAT_EP_HANDLE ends[2];
    join(ends, recvs, requests, DAT_HANDLE_NULL, 16);
    CHECK(puts("connected") > 0 && fflush(stdout) == 0);
    for (uint64_t i = 0, failed = 0; !failed; i++) {
        MUST(dat_ep_post_recv(ends[1], 1, &sink, cookie(i), DAT_COMPLETION_DEFAULT_FLAG));
        MUST(dat_ep_post_send(ends[0], 1, &source, cookie(i), DAT_COMPLETION_DEFAULT_FLAG));
        DAT_DTO_COMPLETION_EVENT_DATA sent = completion(requests), received = completion(recvs);
        CHECK(sent.user_cookie.as_64 == i && received.user_cookie.as_64 == i && i < 100000000);
        failed = sent.status != DAT_DTO_SUCCESS || received.status != DAT_DTO_SUCCESS;
    }
    CHECK(next(control).event_number == DAT_CONNECTION_EVENT_BROKEN);
    CHECK(next(control).event_number == DAT_CONNECTION_EVENT_BROKEN);
    CHECK(next(async).event_number == DAT_ASYNC_ERROR_IA_CATASTROPHIC);
}

/* Prints what the IA parameters have come to, and shows that it works. */
static void describe(void) {
    char address[INET6_ADDRSTRLEN] = "";
    for (int i = 0; i < provider.num_provider_specific_attr; i++) {
        const DAT_NAMED_ATTR *each = &provider.provider_specific_attr[i];
        if (strcmp(each->name, "DAT_IB_DEVICE_NAME") == 0 || strcmp(each->name, "RUDAPL_CM") == 0) {
            printf("%s ", each->value);
        }
    }
    getnameinfo(attr.ia_address_ptr, sizeof(DAT_SOCK_ADDR6), address, sizeof address, NULL, 0,
                NI_NUMERICHOST);
    puts(address);
    DAT_EVD_HANDLE dtos = new_evd(DAT_EVD_DTO_FLAG);
    DAT_EP_HANDLE ends[2];
    join(ends, dtos, dtos, DAT_HANDLE_NULL, 1);
    exchange(ends, dtos);
}

const struct scenario device_scenarios[] = {
    {"deep", deep},
    {"deep-srq", deep_srq},
    {"large-srq", large_srq},
    {"polled", polled},
    {"scale", scale},
    {"locked", locked},
    {"low-qualifier", low_qualifier},
    {"removal", removal},
    {"describe", describe},
    {0},
};
