/* Every rank starts its MPI, and then waits for ever without using a CPU. */
#include <mpi.h>
#include <unistd.h>

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    for (;;) pause();
}
