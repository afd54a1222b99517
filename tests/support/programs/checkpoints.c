/* checkpoints STEPS: at each step all ranks write their slabs of a file, and rank 0 renames it. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* MPI_Barrier spins, which is slow when ranks outnumber cores. */
static void barrier(void) {
    MPI_Request request;
    MPI_Ibarrier(MPI_COMM_WORLD, &request);
    for (int done = 0; MPI_Test(&request, &done, MPI_STATUS_IGNORE), !done;)
        usleep(200);
}

int main(int argc, char **argv) {
    char slab[9000];
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    memset(slab, rank + 1, sizeof slab);
    for (int step = 0; step < atoi(argv[1]); step++) {
        long size = sizeof slab - step;
        fclose(fopen("state.tmp", "a"));
        FILE *file = fopen("state.tmp", "r+");
        fseek(file, rank * size, SEEK_SET);
        fwrite(slab, 1, size, file);
        fclose(file);
        barrier();
        if (!rank && rename("state.tmp", "state"))
            return 3;
        barrier();
    }
    return MPI_Finalize();
}
