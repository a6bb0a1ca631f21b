// Serves many clients from one shared receive queue. It refills the SRQ on its low watermark, finds
// the client that hogs it, and replaces it when it fails. docs/srq.md explains each part.
//
//   cc server.c client.c -o srq $(pkg-config --cflags --libs dat2) && ./srq [IA]

#include "common.h"

#include <dat2/dat_rudapl_extensions.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    DEPTH = 32,
    LOW_WATERMARK = 8,
    BATCH = 8,      // The fewest buffers worth a refill.
    FAIR_SHARE = 4, // A client with more requests waiting than this is a hog.
    GREEDY = 5,     // The client that sends in bursts. The server has to find that out.
    WORK_US = 1000, // What a request costs.
};

static struct adapter adapter;
static struct { struct message buffers[DEPTH], replies[CLIENTS][BURST]; } memory;

static struct client {
    DAT_EP_HANDLE ep; // Null while it is not connected.
    uint32_t served;
    bool is_hog;
} clients[CLIENTS];
static int connections, served, refills;

static DAT_SRQ_HANDLE srq;
static bool is_low, has_failed;
static struct message *spares[DEPTH]; // The buffers that are ours, and not the SRQ's.
static int spare_count;

// The SRQ

static void refill(void) {
    while (spare_count > 0) {
        struct message *buffer = spares[--spare_count];
        DAT_LMR_TRIPLET in = segment(&adapter, buffer);
        TRY(dat_srq_post_recv(srq, 1, &in, (DAT_DTO_COOKIE){.as_ptr = buffer}));
    }
    // The watermark fires once, so it is armed anew. On a failed SRQ that is refused, and the
    // event that tells of the failure is on its way.
    is_low = false;
    DAT_RETURN status = dat_srq_set_lw(srq, LOW_WATERMARK);
    if (DAT_GET_TYPE(status) != DAT_INVALID_STATE) {
        check(status, "dat_srq_set_lw");
    }
}

static void create_srq(void) {
    DAT_SRQ_ATTR attr = {.max_recv_dtos = DEPTH, .max_recv_iov = 1};
    TRY(dat_srq_create(adapter.ia, adapter.pz, &attr, &srq));
    for (spare_count = 0; spare_count < DEPTH; spare_count++) {
        spares[spare_count] = &memory.buffers[spare_count];
    }
    has_failed = false;
    refill();
}

static void find_hogs(void) {
    for (int id = 0; id < CLIENTS; id++) {
        if (!clients[id].ep || clients[id].is_hog) {
            continue;
        }
        DAT_COUNT queued;
        TRY(dat_srq_ep_query(srq, clients[id].ep, NULL, NULL, &queued));
        if (queued > FAIR_SHARE) {
            printf("Client %d hogs the SRQ, with %d of %d buffers. It is told to slow down.\n", id,
                   queued, DEPTH);
            clients[id].is_hog = true;
        }
    }
}

// An SRQ can be freed only after its EPs, so recovery starts by ending their connections.
static void begin_recovery(void) {
    printf("The SRQ has failed. Its %d connections are closed.\n", connections);
    has_failed = true;
    for (int id = 0; id < CLIENTS; id++) {
        if (clients[id].ep) {
            TRY(dat_ep_disconnect(clients[id].ep, DAT_CLOSE_ABRUPT_FLAG));
        }
    }
}

// The buffers still on a failed SRQ never complete. Freeing it is what gives them back.
static void finish_recovery(void) {
    TRY(dat_srq_free(srq));
    printf("Freeing it gave back %d buffers. A new SRQ takes its place.\n", DEPTH - spare_count);
    create_srq();
}

// Events

static struct client *client_of(DAT_EP_HANDLE ep) {
    DAT_CONTEXT context;
    TRY(dat_get_consumer_context(ep, &context));
    return context.as_ptr;
}

static void on_async_event(const DAT_EVENT *event) {
    const DAT_ASYNCH_ERROR_EVENT_DATA *data = &event->event_data.asynch_error_event_data;
    if (event->event_number != DAT_ASYNC_ERROR_EP_BROKEN) {
        errx(1, "asynchronous event %#x", event->event_number);
    }
    // Events about EPs have the same number, so the handle tells them apart.
    if (data->dat_handle != srq) {
        return;
    }
    if (data->reason == DAT_SRQ_LOW_WATERMARK_EVENT) {
        is_low = true;
        find_hogs();
    } else {
        begin_recovery();
    }
}

static void on_request_to_connect(DAT_CR_HANDLE cr) {
    DAT_CR_PARAM request;
    TRY(dat_cr_query(cr, DAT_CR_FIELD_ALL, &request));
    uint8_t id = request.private_data_size > 0 ? *(uint8_t *)request.private_data : CLIENTS;
    if (id >= CLIENTS || clients[id].ep || has_failed) {
        TRY(dat_cr_reject(cr, 0, NULL)); // A client will try again.
        return;
    }
    DAT_EP_ATTR attr = ep_attributes();
    DAT_EVD_HANDLE evd = adapter.evd;
    TRY(dat_ep_create_with_srq(adapter.ia, adapter.pz, evd, evd, evd, srq, &attr, &clients[id].ep));
    TRY(dat_set_consumer_context(clients[id].ep, (DAT_CONTEXT){.as_ptr = &clients[id]}));
    TRY(dat_cr_accept(cr, clients[id].ep, 0, NULL));
    connections++;
}

static void serve(struct client *client, uint32_t number) {
    if (number > client->served) {
        errx(1, "request %u was lost", client->served);
    }
    // A lower number repeats a request whose reply was lost. It is answered, but not done again.
    if (number == client->served) {
        usleep(WORK_US);
        client->served++;
        // Halfway, the example breaks its own SRQ, as a faulty device would.
        if (++served == CLIENTS * REQUESTS / 2) {
            TRY(dat_rudapl_srq_fail(srq));
        }
    }
    struct message *reply = &memory.replies[client - clients][number % BURST];
    *reply = (struct message){.number = number, .slow_down = client->is_hog};
    DAT_LMR_TRIPLET out = segment(&adapter, reply);
    TRY(dat_ep_post_send(client->ep, 1, &out, (DAT_DTO_COOKIE){.as_ptr = NULL},
                         DAT_COMPLETION_DEFAULT_FLAG));
}

static void on_completion(const DAT_DTO_COMPLETION_EVENT_DATA *done) {
    struct message *buffer = done->user_cookie.as_ptr;
    if (!buffer) {
        return; // A reply has gone out.
    }
    if (done->status == DAT_DTO_SUCCESS && !has_failed) {
        serve(client_of(done->ep_handle), buffer->number);
    }
    spares[spare_count++] = buffer;
}

// On one EVD this comes after all of the EP's Recv completions, so freeing it loses no buffer.
static void on_connection_end(DAT_EP_HANDLE ep) {
    client_of(ep)->ep = DAT_HANDLE_NULL;
    TRY(dat_ep_free(ep));
    connections--;
}

static void on_event(const DAT_EVENT *event) {
    if (event->event_number == DAT_DTO_COMPLETION_EVENT) {
        on_completion(&event->event_data.dto_completion_event_data);
    } else if (event->event_number == DAT_CONNECTION_REQUEST_EVENT) {
        on_request_to_connect(event->event_data.cr_arrival_event_data.cr_handle);
    } else if (event->event_number != DAT_CONNECTION_EVENT_ESTABLISHED) {
        on_connection_end(event->event_data.connect_event_data.ep_handle);
    }
}

// Asynchronous events go first, so that a hog's requests are still queued when it is sought.
static void handle_events(void) {
    for (DAT_EVENT event;;) {
        if (dat_evd_dequeue(adapter.async_evd, &event) == DAT_SUCCESS) {
            on_async_event(&event);
        } else if (dat_evd_dequeue(adapter.evd, &event) == DAT_SUCCESS) {
            on_event(&event);
        } else {
            return;
        }
        if (has_failed && connections == 0) {
            finish_recovery();
        } else if (!has_failed && is_low && spare_count >= BATCH) {
            refills++;
            refill();
        }
    }
}

// The demonstration

// Gives a pipe on which each client waits for the server's address.
static int start_clients(char *ia_name) {
    int ends[2];
    if (pipe(ends)) {
        err(1, "pipe");
    }
    for (int id = 0; id < CLIENTS; id++) {
        pid_t child = fork();
        if (child < 0) {
            err(1, "fork");
        }
        if (child == 0) {
            struct server_address server;
            close(ends[1]);
            if (read(ends[0], &server, sizeof server) != sizeof server) {
                _exit(1);
            }
            run_client(ia_name, server, (uint8_t)id, id == GREEDY ? BURST : 1);
            _exit(0);
        }
    }
    close(ends[0]);
    return ends[1];
}

static void listen_for_clients(int to_clients) {
    struct server_address server = {0};
    DAT_PSP_HANDLE psp;
    DAT_IA_ATTR attr;
    TRY(dat_ia_query(adapter.ia, NULL, DAT_IA_FIELD_ALL, &attr, 0, NULL));
    memcpy(&server.address, attr.ia_address_ptr, sizeof server.address);
    TRY(dat_psp_create_any(adapter.ia, &server.port, adapter.evd, DAT_PSP_CONSUMER_FLAG, &psp));
    for (int id = 0; id < CLIENTS; id++) {
        if (write(to_clients, &server, sizeof server) != sizeof server) {
            err(1, "write");
        }
    }
}

int main(int argc, char **argv) {
    char *ia_name = argc > 1 ? argv[1] : "rudapl-shm";
    int to_clients = start_clients(ia_name);

    adapter = open_adapter(ia_name, &memory, sizeof memory);
    DAT_CNO_HANDLE cno;
    TRY(dat_cno_create(adapter.ia, DAT_OS_WAIT_PROXY_AGENT_NULL, &cno));
    TRY(dat_evd_modify_cno(adapter.async_evd, cno));
    TRY(dat_evd_modify_cno(adapter.evd, cno));
    create_srq();
    listen_for_clients(to_clients);
    printf("%d clients share %d buffers.\n", CLIENTS, DEPTH);

    for (int running = CLIENTS, status; running > 0 || connections > 0;) {
        DAT_EVD_HANDLE hint;
        DAT_RETURN woken = dat_cno_wait(cno, 100000, &hint);
        if (DAT_GET_TYPE(woken) != DAT_QUEUE_EMPTY && DAT_GET_TYPE(woken) != DAT_INTERRUPTED_CALL) {
            check(woken, "dat_cno_wait");
        }
        handle_events();
        for (; running > 0 && waitpid(-1, &status, WNOHANG) > 0; running--) {
            if (status != 0) {
                errx(1, "a client failed");
            }
        }
    }

    DAT_SRQ_PARAM counts;
    TRY(dat_srq_query(srq, DAT_SRQ_FIELD_ALL, &counts));
    printf("Served %d requests, each once, with %d refills.\n", served, refills);
    printf("Accounted for %d of %d buffers.\n", counts.available_dto_count + spare_count, DEPTH);
    TRY(dat_ia_close(adapter.ia, DAT_CLOSE_ABRUPT_FLAG));
    return 0;
}
