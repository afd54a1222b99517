/* pace latency|compute ROUNDS: two ranks do fixed work; rank 0 prints the seconds that it took. */
#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv) {
    int rank, latency = !strcmp(argv[1], "latency");
    long rounds = atol(argv[2]);
    double value = 1, sum = 0, began;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Barrier(MPI_COMM_WORLD);
    began = MPI_Wtime();
    for (long round = 0; round < rounds; round++) {
        for (int step = 0; !latency && step < 1000000; step++) value = sqrt(value + step);
        MPI_Allreduce(&value, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    }
    if (rank == 0) printf("%f seconds, sum %g\n", MPI_Wtime() - began, sum);
    MPI_Finalize();
    return 0;
}
