/* Each rank prints its place, its program's number and its arguments. */
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv) {
    int rank, size, known, *number;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_APPNUM, &number, &known);
    /* MPICH turns buffering off, and a bare mpirun would then mix the pieces of the lines. */
    static char line[BUFSIZ];
    setvbuf(stdout, line, _IOLBF, sizeof line);
    printf("%d/%d app %d", rank, size, known ? *number : -1);
    for (int i = 1; i < argc; i++) printf(" [%s]", argv[i]);
    printf("\n");
    MPI_Finalize();
    return 0;
}
