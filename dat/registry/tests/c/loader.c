/*
 * loader IA local|global LIBRARY...
 *
 * Loads libdat.so.1 and libdat2.so.2 as an MPI does, in the order given. Then opens the IA through
 * each, for that library's own version of DAT.
 */

#include <dat2/udat.h>
#include <dlfcn.h>

#include "check.h"

typedef DAT_RETURN (*openv_function)(char *, DAT_COUNT, DAT_EVD_HANDLE *, DAT_IA_HANDLE *,
                                     DAT_UINT32, DAT_UINT32, DAT_BOOLEAN);
typedef DAT_RETURN (*close_function)(DAT_IA_HANDLE, DAT_CLOSE_FLAGS);

int main(int argc, char **argv) {
    void *libraries[2];
    DAT_IA_HANDLE ias[2];
    const int count = argc - 3;
    if (count < 1 || count > 2)
        return 2;
    const int scope = strcmp(argv[2], "global") == 0 ? RTLD_GLOBAL : RTLD_LOCAL;
    for (int i = 0; i < count; i++) {
        libraries[i] = dlopen(argv[3 + i], RTLD_LAZY | scope);
        CHECK(libraries[i] != NULL);
    }
    for (int i = 0; i < count; i++) {
        const int is_2_0 = strstr(argv[3 + i], "libdat2.so") != NULL;
        const openv_function openv = (openv_function)dlsym(libraries[i], "dat_ia_openv");
        DAT_EVD_HANDLE async = DAT_HANDLE_NULL;
        OK(openv(argv[1], 8, &async, &ias[i], is_2_0 ? 2 : 1, is_2_0 ? 0 : 2, DAT_FALSE));
        CHECK((dlsym(libraries[i], "dat_extension_op") != NULL) == is_2_0);
    }
    for (int i = 0; i < count; i++) {
        OK(((close_function)dlsym(libraries[i], "dat_ia_close"))(ias[i], DAT_CLOSE_ABRUPT_FLAG));
        CHECK(dlclose(libraries[i]) == 0);
    }
    return 0;
}
