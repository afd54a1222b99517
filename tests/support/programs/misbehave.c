/* misbehave HOW RANK CODE: one rank goes wrong while the others need it. */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv) {
    const char *how = argv[1];
    int chosen = atoi(getenv("CONDOR_MPI_RANK")) == atoi(argv[2]), code = atoi(argv[3]);
    if (chosen) fprintf(stderr, "about to %s\n", how);
    if (chosen && !strcmp(how, "exit-before-init")) return code;
    MPI_Init(&argc, &argv);
    MPI_Barrier(MPI_COMM_WORLD);
    if (chosen && !strcmp(how, "exit-without-finalize")) exit(code);
    if (chosen && !strcmp(how, "abort")) MPI_Abort(MPI_COMM_WORLD, code);
    if (chosen && !strcmp(how, "raise")) raise(code);
    if (chosen && !strcmp(how, "crash")) *(volatile int *)0 = 1;
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
    return chosen ? code : 0;
}
