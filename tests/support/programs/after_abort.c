/* Rank 0 aborts, and writes a file if it is left to run for a moment longer. */
#include <mpi.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) {
        FILE *log = fopen("before", "w"); /* a node stops and continues a rank that makes a file */
        MPI_Abort(MPI_COMM_WORLD, 5);
        for (double end = now() + 0.45; now() < end; usleep(1000)) fputc('.', log), fflush(log);
        fclose(fopen("too-late", "w"));
    }
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
    return 0;
}
