/* spawner COUNT ROUNDS [wait|fail]: spawns COUNT copies of itself, or with 0 as many as fit.
 * Each copy writes worker.ROUND.RANK with its node's number, and adds its rank to a sum. */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void stopped(int number) {
    (void)number;
    _exit(write(1, "stopped\n", 8) != 8);
}

static void work(MPI_Comm parent, char **argv) {
    int rank, sum;
    char name[64];
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    sprintf(name, "worker.%s.%d", argv[1], rank);
    FILE *file = fopen(name, "w");
    fprintf(file, "%s\n", getenv("CONDOR_MPI_NODE") ? getenv("CONDOR_MPI_NODE") : "0");
    fclose(file);
    if (!strcmp(argv[2], "fail") && rank == 1) exit(7);
    if (!strcmp(argv[2], "wait")) {
        signal(SIGTERM, stopped);
        printf("waiting\n");
        fflush(stdout);
        for (;;) pause();
    }
    MPI_Reduce(&rank, &sum, 1, MPI_INT, MPI_SUM, 0, parent);
    printf("worker %d got [%s]\n", rank, argv[3]);
    MPI_Barrier(parent); /* MPICH 5 fails if a worker leaves before its manager has connected */
    MPI_Comm_disconnect(&parent);
}

static void manage(int argc, char **argv) {
    int rank, size, known, *universe, nothing = 0, sum;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_UNIVERSE_SIZE, &universe, &known);
    int count = atoi(argv[1]) ? atoi(argv[1]) : known ? *universe - size : 1;
    for (int round = 0; round < atoi(argv[2]); round++) {
        MPI_Comm workers;
        char number[16], *words[] = {number, argc > 3 ? argv[3] : "work", "two words", NULL};
        sprintf(number, "%d", round);
        MPI_Comm_spawn(argv[0], words, count, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &workers,
                       MPI_ERRCODES_IGNORE);
        MPI_Reduce(&nothing, &sum, 1, MPI_INT, MPI_SUM, rank ? MPI_PROC_NULL : MPI_ROOT, workers);
        if (!rank) printf("%d workers, sum %d\n", count, sum);
        MPI_Barrier(workers);
        MPI_Comm_disconnect(&workers);
    }
}

int main(int argc, char **argv) {
    MPI_Comm parent;
    MPI_Init(&argc, &argv);
    MPI_Comm_get_parent(&parent);
    if (parent == MPI_COMM_NULL) manage(argc, argv);
    else work(parent, argv);
    MPI_Finalize();
    return 0;
}
