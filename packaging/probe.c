// The smallest user of an installed rudapl, for either version of DAT.

#ifdef USE_DAT_1_2
#include <dat/udat.h>
#else
#include <dat2/udat.h>
#endif
#include <stdio.h>

int main(void) {
    char name[] = "rudapl-shm";
    DAT_EVD_HANDLE async_evd = DAT_HANDLE_NULL;
    DAT_IA_HANDLE ia = DAT_HANDLE_NULL;
    DAT_RETURN status = dat_ia_open(name, 8, &async_evd, &ia);
    if (status == DAT_SUCCESS) {
        status = dat_ia_close(ia, DAT_CLOSE_ABRUPT_FLAG);
    }
    if (status != DAT_SUCCESS) {
        fprintf(stderr, "%s: status 0x%x\n", name, (unsigned)status);
    }
    return status != DAT_SUCCESS;
}
