/* Opening, connecting and checking. */
#include "soak.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>

#include <dat2/dat_ib_extensions.h>

void fail(const char *file, int line, const char *what, DAT_RETURN status) {
    const char *type = "", *subtype = "";
    if (status != DAT_SUCCESS)
        dat_strerror(status, &type, &subtype);
    fprintf(stderr, "%s:%d: seed %lu: %s %s %s\n", file, line, seed, what, type, subtype);
    _exit(1);
}

void must(const char *file, int line, const char *what, DAT_RETURN status) {
    if (status != DAT_SUCCESS)
        fail(file, line, what, status);
}

uint64_t next_random(uint64_t *state) {
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (*state ^ *state >> 29) * 0xd1342543de82ef95U >> 16;
}

double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

long resident_kib(void) {
    char text[128], *resident;
    FILE *file = fopen("/proc/self/statm", "r");
    CHECK(file && fgets(text, sizeof text, file) && (resident = strchr(text, ' ')));
    fclose(file);
    return strtol(resident, NULL, 10) * (sysconf(_SC_PAGESIZE) / 1024);
}

pid_t spawn(void) {
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    return child;
}

void expect_success(pid_t child) {
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

void open_side(struct side *side) {
    DAT_IA_ATTR attr;
    memset(side, 0, sizeof *side);
    MUST(dat_ia_open((char *)ia_name, 8, &side->async, &side->ia));
    MUST(dat_ia_query(side->ia, NULL, DAT_IA_FIELD_ALL, &attr, 0, NULL));
    bool is_v4 = attr.ia_address_ptr->sa_family == AF_INET;
    memcpy(&side->address, attr.ia_address_ptr,
           is_v4 ? sizeof(struct sockaddr_in) : sizeof side->address);
    MUST(dat_pz_create(side->ia, &side->pz));
    side->evd = new_evd(side);
}

void close_side(struct side *side) {
    MUST(dat_ia_close(side->ia, DAT_CLOSE_ABRUPT_FLAG));
}

void listen_on(struct side *side) {
    DAT_PSP_HANDLE psp;
    MUST(dat_psp_create_any(side->ia, &side->qualifier, side->evd, DAT_PSP_CONSUMER_FLAG, &psp));
}

bool has_attribute(const struct side *side, const char *name, const char *value) {
    DAT_PROVIDER_ATTR attr;
    MUST(dat_ia_query(side->ia, NULL, 0, NULL, DAT_PROVIDER_FIELD_ALL, &attr));
    for (int i = 0; i < attr.num_provider_specific_attr; i++)
        if (strcmp(attr.provider_specific_attr[i].name, name) == 0)
            return strcmp(attr.provider_specific_attr[i].value, value) == 0;
    return false;
}

DAT_EVD_HANDLE new_evd(const struct side *side) {
    DAT_EVD_HANDLE evd;
    DAT_EVD_FLAGS flags =
        DAT_EVD_CR_FLAG | DAT_EVD_CONNECTION_FLAG | DAT_EVD_DTO_FLAG | DAT_EVD_RMR_BIND_FLAG;
    MUST(dat_evd_create(side->ia, EVD_LENGTH, NULL, flags, &evd));
    return evd;
}

DAT_EP_ATTR ep_attr(int depth) {
    return (DAT_EP_ATTR){.max_recv_dtos = depth,
                         .max_request_dtos = depth,
                         .max_recv_iov = SEGMENTS,
                         .max_request_iov = SEGMENTS,
                         .max_rdma_read_in = 4,
                         .max_rdma_read_out = 4};
}

DAT_EP_HANDLE new_ep(const struct side *side, DAT_EVD_HANDLE evd, int depth) {
    DAT_EP_HANDLE ep;
    DAT_EP_ATTR attr = ep_attr(depth);
    MUST(dat_ep_create(side->ia, side->pz, evd, evd, evd, &attr, &ep));
    return ep;
}

struct region new_region(const struct side *side, size_t size) {
    struct region region = {.bytes = calloc(1, size)};
    DAT_REGION_DESCRIPTION where = {.for_va = region.bytes};
    DAT_VLEN length;
    DAT_VADDR address;
    MUST(dat_lmr_create(side->ia, DAT_MEM_TYPE_VIRTUAL, where, size, side->pz,
                        DAT_MEM_PRIV_ALL_FLAG | DAT_IB_MEM_PRIV_REMOTE_ATOMIC, DAT_VA_TYPE_VA,
                        &region.lmr, &region.local.lmr_context, &region.remote.rmr_context, &length,
                        &address));
    region.local.virtual_address = region.remote.virtual_address = (uintptr_t)region.bytes;
    region.local.segment_length = region.remote.segment_length = size;
    return region;
}

DAT_EVENT next_event(DAT_EVD_HANDLE evd) {
    DAT_EVENT event;
    DAT_COUNT more;
    MUST(dat_evd_wait(evd, PATIENCE_US, 1, &event, &more));
    return event;
}

DAT_EVENT expect(DAT_EVD_HANDLE evd, DAT_EVENT_NUMBER number) {
    DAT_EVENT event = next_event(evd);
    if (event.event_number != number)
        fprintf(stderr, "got event %#x, not %#x\n", event.event_number, number);
    CHECK(event.event_number == number);
    return event;
}

DAT_RETURN start_connect(DAT_EP_HANDLE ep, struct side *server) {
    return dat_ep_connect(ep, (DAT_IA_ADDRESS_PTR)&server->address, server->qualifier, PATIENCE_US,
                          0, NULL, DAT_QOS_BEST_EFFORT, DAT_CONNECT_DEFAULT_FLAG);
}

DAT_RMR_TRIPLET connect_to(DAT_EP_HANDLE ep, DAT_EVD_HANDLE evd, struct side *server) {
    DAT_RMR_TRIPLET offer;
    MUST(start_connect(ep, server));
    DAT_EVENT event = expect(evd, DAT_CONNECTION_EVENT_ESTABLISHED);
    CHECK(event.event_data.connect_event_data.private_data_size >= (int)sizeof offer);
    memcpy(&offer, event.event_data.connect_event_data.private_data, sizeof offer);
    return offer;
}

void accept_on(const struct side *side, DAT_EP_HANDLE ep, DAT_EVD_HANDLE evd,
               DAT_RMR_TRIPLET offer) {
    DAT_EVENT request = expect(side->evd, DAT_CONNECTION_REQUEST_EVENT);
    MUST(dat_cr_accept(request.event_data.cr_arrival_event_data.cr_handle, ep, sizeof offer,
                       &offer));
    expect(evd, DAT_CONNECTION_EVENT_ESTABLISHED);
}

void join(struct side *client, DAT_EP_HANDLE active, struct side *server, DAT_EP_HANDLE passive) {
    MUST(start_connect(active, server));
    accept_on(server, passive, server->evd, (DAT_RMR_TRIPLET){0});
    expect(client->evd, DAT_CONNECTION_EVENT_ESTABLISHED);
}

DAT_DTO_COOKIE cookie(uint64_t value) {
    return (DAT_DTO_COOKIE){.as_64 = value};
}
