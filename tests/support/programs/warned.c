/* warned CPU_SECONDS [STUCK_RANK]: each rank creates ready.RANK and logs its signals in got.RANK.
   After its first warning it burns CPU time and creates burnt.RANK. All finish once "go" exists.
   STUCK_RANK, or with -1 every rank, never returns from TERM or INT. */
#include <fcntl.h>
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static int got, stuck;
static volatile sig_atomic_t warned;

static void note(int number) {
    const char *line = number == SIGUSR1 ? "USR1\n" : number == SIGUSR2 ? "USR2\n" : "TERM\n";
    if (write(got, line, 5) != 5) abort();
    if ((warned = number == SIGUSR1 || number == SIGUSR2)) return;
    while (stuck) pause();
    _exit(128 + number);
}

static int create(const char *name, int rank) {
    char path[64];
    snprintf(path, sizeof path, "%s.%d", name, rank);
    return open(path, O_WRONLY | O_CREAT | O_APPEND, 0644);
}

int main(int argc, char **argv) {
    int rank, sum, numbers[] = {SIGUSR1, SIGUSR2, SIGTERM, SIGINT};
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    stuck = argc > 2 && (atoi(argv[2]) == rank || atoi(argv[2]) < 0);
    got = create("got", rank);
    for (int i = 0; i < 4; i++) signal(numbers[i], note);
    MPI_Barrier(MPI_COMM_WORLD);
    create("ready", rank);
    while (access("go", F_OK) && !warned) usleep(50000);
    while (warned && clock() < atof(argv[1]) * CLOCKS_PER_SEC)
        for (volatile int i = 0; i < 100000; i++) continue;
    create("burnt", rank);
    while (access("go", F_OK)) usleep(50000);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    MPI_Finalize();
    printf("sum %d cpu %.3f\n", sum, (double)clock() / CLOCKS_PER_SEC);
    return 0;
}
