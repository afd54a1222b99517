/* Each rank integrates its share of 4 / (1 + x * x) from 0 to 1. */
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv) {
    const int steps = 1000000;
    int rank, size;
    double mine = 0, pi;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int i = rank; i < steps; i += size) {
        double x = (i + 0.5) / steps;
        mine += 4 / (1 + x * x) / steps;
    }
    MPI_Reduce(&mine, &pi, 1, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);
    if (rank == 0) printf("pi is %.8f, from %d ranks\n", pi, size);
    MPI_Finalize();
    return 0;
}
