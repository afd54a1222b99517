/* Ranks swap a large message with every other; each then prints the variables that it is given. */
#define _GNU_SOURCE
#include <mpi.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

enum { COUNT = 1 << 16 };

int main(int argc, char **argv) {
    int rank, size;
    cpu_set_t cpus;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int *out = calloc(size * COUNT, sizeof *out), *in = calloc(size * COUNT, sizeof *in);
    for (int i = 0; i < size * COUNT; i++) out[i] = rank;
    MPI_Alltoall(out, COUNT, MPI_INT, in, COUNT, MPI_INT, MPI_COMM_WORLD);
    for (int i = 0; i < size * COUNT; i++)
        if (in[i] != i / COUNT) return 1;
    sched_getaffinity(0, sizeof cpus, &cpus);
    printf("%d/%d cpus=%d", rank, size, CPU_COUNT(&cpus));
    for (int i = 1; i < argc; i++) printf(" %s", getenv(argv[i]) ? getenv(argv[i]) : "-");
    printf("\n");
    MPI_Finalize();
    return 0;
}
