#include "census.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void *or_die(void *opened, const char *path) {
    if (!opened) {
        perror(path);
        _exit(1);
    }
    return opened;
}

long entries(const char *folder) {
    long count = -2;
    DIR *listing = or_die(opendir(folder), folder);
    while (readdir(listing))
        count++;
    closedir(listing);
    return count;
}

long resident_kib(void) {
    char text[128];
    FILE *file = or_die(fopen("/proc/self/statm", "r"), "statm");
    char *resident = or_die(strchr(or_die(fgets(text, sizeof text, file), "statm"), ' '), "statm");
    fclose(file);
    return strtol(resident, NULL, 10) * (sysconf(_SC_PAGESIZE) / 1024);
}

static long mappings(void) {
    long count = 0;
    FILE *maps = or_die(fopen("/proc/self/maps", "r"), "maps");
    for (int byte; (byte = getc(maps)) != EOF;)
        count += byte == '\n';
    fclose(maps);
    return count;
}

/* Of a process with no IA open, and so with one thread. */
struct census take_census(void) {
    /* One that has been joined stays listed for a moment. */
    for (int tries = 0; entries("/proc/self/task") > 1 && tries < 1000; tries++)
        usleep(10000);
    return (struct census){entries("/proc/self/fd"), entries("/proc/self/task"), mappings(),
                           resident_kib()};
}

bool is_back_at(struct census before) {
    /* Freed handles rest before they are used again, in under 1 MiB; the heap may keep a few
     * pieces. */
    enum { SLACK_KIB = 1536, SLACK_MAPPINGS = 8 };
    struct census now = take_census();
    printf("%+ld descriptors, %+ld threads, %+ld mappings, %+ld KiB\n",
           now.descriptors - before.descriptors, now.threads - before.threads,
           now.mappings - before.mappings, now.resident_kib - before.resident_kib);
    return now.descriptors == before.descriptors && now.threads == 1 &&
           now.mappings <= before.mappings + SLACK_MAPPINGS &&
           now.resident_kib <= before.resident_kib + SLACK_KIB;
}
