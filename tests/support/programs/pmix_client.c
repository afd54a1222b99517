/* Starts as an MPICH that was built for PMIx does: with no server in reach, it runs alone. */
#include <stdio.h>

enum { UNREACHABLE = -25 };
int PMIx_Init(void *process, void *info, size_t count);

int main(void) {
    static char process[1024];
    int status = PMIx_Init(process, NULL, 0);
    if (status != UNREACHABLE)
        return 15;
    puts("rank 0 of 1");
    return 0;
}
