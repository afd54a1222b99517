/* pace latency|compute ROUNDS [TURNS]: two ranks do fixed work; rank 0 prints the seconds it took.
 *
 * With TURNS, rank N does the work once for each byte that it reads from the pipe TURNS.N, and the
 * times go into the pipe TURNS.times. In between, the ranks use no CPU. */
#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void work(int latency, long rounds, FILE *times) {
    double value = 1, sum = 0, began;
    MPI_Barrier(MPI_COMM_WORLD);
    began = MPI_Wtime();
    for (long round = 0; round < rounds; round++) {
        for (int step = 0; !latency && step < 1000000; step++) value = sqrt(value + step);
        MPI_Allreduce(&value, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    }
    if (times) {
        fprintf(times, "%.9f seconds, sum %g\n", MPI_Wtime() - began, sum);
        fflush(times);
    }
}

int main(int argc, char **argv) {
    int rank, latency = !strcmp(argv[1], "latency");
    long rounds = atol(argv[2]);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (argc > 3) {
        char path[4096];
        FILE *turns, *times;
        snprintf(path, sizeof path, "%s.%d", argv[3], rank);
        turns = fopen(path, "r");
        snprintf(path, sizeof path, "%s.times", argv[3]);
        times = rank ? NULL : fopen(path, "w");
        while (fgetc(turns) != EOF) work(latency, rounds, times);
    } else {
        work(latency, rounds, rank ? NULL : stdout);
    }
    MPI_Finalize();
    return 0;
}
