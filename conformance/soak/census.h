/* What a process holds. This needs nothing of DAT. */
#ifndef CENSUS_H
#define CENSUS_H

#include <stdbool.h>

struct census {
    long descriptors, threads, mappings, resident_kib;
};

/* The number of names in a folder. */
long entries(const char *folder);
long resident_kib(void);
struct census take_census(void);
/* Prints what has changed, and says whether that is as good as nothing. */
bool is_back_at(struct census before);

#endif
