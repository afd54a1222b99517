// The last rank waits for input that never comes, and the others wait for that rank.
#include <mpi.h>
#include <unistd.h>

void read_input(void) {
    int ends[2];
    char byte;
    if (pipe(ends) == 0 && read(ends[0], &byte, 1) < 0) MPI_Abort(MPI_COMM_WORLD, 1);
}

void solve(void) {
    MPI_Barrier(MPI_COMM_WORLD);
}

int main(int argc, char **argv) {
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (rank == size - 1) read_input();
    solve();
    MPI_Finalize();
}
