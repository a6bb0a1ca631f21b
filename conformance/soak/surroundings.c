/* Other scenarios again, in harder surroundings. */
#include "soak.h"

#include <grp.h>
#include <sched.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>

static volatile sig_atomic_t interruptions;

static void count_interruption(int number) {
    (void)number;
    interruptions++;
}

void start_storm(void) {
    /* Without SA_RESTART, so that every system call that can fail with EINTR does. */
    struct sigaction action = {.sa_handler = count_interruption};
    struct itimerval often = {{0, 1000}, {0, 1000}};
    in_storm = true;
    CHECK(sigaction(SIGALRM, &action, NULL) == 0 && setitimer(ITIMER_REAL, &often, NULL) == 0);
}

static void medley(long rounds) {
    struct side side;
    open_side(&side);
    bool is_soft = !is_verbs(&side);
    close_side(&side);
    kills(rounds);
    /* An emulated device would take minutes over the large transfers. */
    if (is_soft)
        integrity(rounds * 500);
    for (long i = 0; i < rounds; i++)
        cycle(true);
}

void signals(long rounds) {
    start_storm();
    medley(rounds);
    printf("under %d signals\n", interruptions);
    CHECK(interruptions > 0);
}

void become_user(uid_t user) {
    /* Loads the provider, which may lie where only root can read. */
    cycle(true);
    if (geteuid() != 0)
        return;
    CHECK(setgroups(0, NULL) == 0 && setgid(user) == 0 && setuid(user) == 0);
    /* As after an exec. The change of user has cleared both. */
    CHECK(prctl(PR_SET_DUMPABLE, 1) == 0 && prctl(PR_SET_PDEATHSIG, SIGKILL) == 0);
}

void non_root(long rounds) {
    become_user(SOME_USER);
    medley(rounds);
    revocation(rounds);
}

static _Noreturn void ask_and_stop(struct side *server, long connections) {
    struct side side;
    open_side(&side);
    for (long i = 0; i < connections; i++)
        MUST(start_connect(new_ep(&side, side.evd, 1), server));
    raise(SIGSTOP);
    for (long i = 0; i < connections; i++)
        expect(side.evd, DAT_CONNECTION_EVENT_ESTABLISHED);
    expect(side.evd, DAT_CONNECTION_EVENT_DISCONNECTED);
    _exit(0);
}

/* Linux lets an ordinary user have only `ulimit -n` descriptors on their way between processes.
 * Answers to a requester that is not running pass that limit, and must wait for it. */
void burst(long connections) {
    struct side side;
    int status;
    become_user(SOME_USER);
    rlim_t limit = 2 * connections + 32;
    CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit, limit}) == 0);
    open_side(&side);
    listen_on(&side);
    DAT_EVD_HANDLE evd = new_evd(&side);
    pid_t child = spawn();
    if (child == 0)
        ask_and_stop(&side, connections);
    CHECK(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
    for (long i = 0; i < connections; i++) {
        DAT_EVENT request = expect(side.evd, DAT_CONNECTION_REQUEST_EVENT);
        MUST(dat_cr_accept(request.event_data.cr_arrival_event_data.cr_handle,
                           new_ep(&side, evd, 1), 0, NULL));
    }
    CHECK(kill(child, SIGCONT) == 0);
    for (long i = 0; i < connections; i++)
        expect(evd, DAT_CONNECTION_EVENT_ESTABLISHED);
    close_side(&side);
    expect_success(child);
    printf("%ld connections at once, under ulimit -n %lu\n", connections, limit);
}

static long lines(const char *path) {
    long count = 0;
    FILE *file = fopen(path, "r");
    for (int byte; file && (byte = getc(file)) != EOF;)
        count += byte == '\n';
    CHECK(!file || fclose(file) == 0);
    return count;
}

/* Kills peers where every place for a stray file is empty and private, and looks there after. */
void no_files(long rounds) {
    static const char *const places[] = {"/tmp", "/var/tmp", "/dev/shm", "/run"};
    enum { PLACES = sizeof places / sizeof *places };
    cycle(true);
    if (unshare(CLONE_NEWNS | CLONE_NEWIPC) != 0)
        skip("this user may not make a mount namespace");
    CHECK(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0);
    for (int i = 0; i < PLACES; i++)
        CHECK(mount("soak", places[i], "tmpfs", 0, NULL) == 0);
    CHECK(chdir("/tmp") == 0 && setenv("HOME", "/tmp", 1) == 0 && setenv("TMPDIR", "/tmp", 1) == 0);
    kills(rounds);
    for (int i = 0; i < PLACES; i++)
        CHECK(entries(places[i]) == 0);
    /* Its heading. */
    CHECK(lines("/proc/sysvipc/shm") <= 1);
    printf("and no file or System V segment left\n");
}
