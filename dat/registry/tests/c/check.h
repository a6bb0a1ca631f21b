/* What the C tests of libdat2.so.2 and libdat.so.1 share. Include a udat.h first. */

#ifndef CHECK_H
#define CHECK_H

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) check(condition, #condition, __FILE__, __LINE__)
#define RETURNS(expected, call) returns(expected, call, #call, __FILE__, __LINE__)
#define OK(call) RETURNS(DAT_SUCCESS, call)
#define FAILS(type, subtype, call) RETURNS(DAT_CLASS_ERROR | (type) | (subtype), call)

static inline void check(int holds, const char *text, const char *file, int line) {
    if (!holds) {
        fprintf(stderr, "%s:%d: not true: %s\n", file, line, text);
        exit(1);
    }
}

static inline void returns(DAT_RETURN expected, DAT_RETURN status, const char *text,
                           const char *file, int line) {
    if (status != expected) {
        fprintf(stderr, "%s:%d: %s gave %#x, not %#x\n", file, line, text, status, expected);
        exit(1);
    }
}

struct test {
    const char *name;
    void (*run)(void);
};

#define TEST(function)                                                                             \
    { #function, function }

/* Runs the test that the first argument names. With no argument, lists the names. */
static inline int run_test(const struct test *tests, size_t count, const char *name) {
    for (size_t i = 0; i < count; i++) {
        if (!name) {
            puts(tests[i].name);
        } else if (strcmp(name, tests[i].name) == 0) {
            tests[i].run();
            return 0;
        }
    }
    return name != NULL;
}

#endif
