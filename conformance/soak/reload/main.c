/* dat-reload PLUGIN IA CYCLES: loads, uses and unloads a plugin that is linked to libdat2, as an
 * MPI does its components. This program itself is not, so each dlclose drops the last reference. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "../census.h"

static void use_once(const char *path, const char *ia, bool closes) {
    void *plugin = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!plugin) {
        fprintf(stderr, "%s\n", dlerror());
        exit(1);
    }
    *(const char **)dlsym(plugin, "ia_name") = ia;
    ((void (*)(bool))dlsym(plugin, "cycle"))(closes);
    if (dlclose(plugin) != 0 || dlopen(path, RTLD_NOW | RTLD_NOLOAD)) {
        fprintf(stderr, "%s is still loaded\n", path);
        exit(1);
    }
}

int main(int argc, char **argv) {
    enum { WARM_UP = 5 };
    long cycles = argc >= 4 ? strtol(argv[3], NULL, 10) : 0;
    if (cycles <= 0) {
        fprintf(stderr, "usage: dat-reload PLUGIN IA CYCLES\n");
        return 2;
    }
    for (int i = 0; i < WARM_UP; i++)
        use_once(argv[1], argv[2], true);
    struct census before = take_census();
    for (long i = 0; i < cycles; i++)
        use_once(argv[1], argv[2], true);
    printf("after %ld loads: ", cycles);
    bool is_back = is_back_at(before);
    /* The background threads of these IAs run on, and so their code has to stay. */
    use_once(argv[1], argv[2], false);
    usleep(50000);
    use_once(argv[1], argv[2], true);
    return !is_back;
}
