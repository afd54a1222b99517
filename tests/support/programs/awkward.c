/* awkward FOLDER HABITS: run until FOLDER/go exists, noting in FOLDER/diary what happens.
 *
 * Rank R reads a count from state.R, if there is one; to save is to write the next count there.
 * Letter R of HABITS says what it does about a stop signal, which is any but USR1 and USR2:
 *   n  saves now               s  saves, but takes 3 s    z  as s, but has stopped itself
 *   q  quits with 0            d  dies of it              b  dies of it, blocked in MPI_Recv
 *   i  ignores it              w  never finishes saving   a  saves half, and calls MPI_Abort
 *   f  quits, leaving a daemon that ignores it and a file in /dev/shm
 */
#include <fcntl.h>
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int rank, diary;
static volatile sig_atomic_t told;

static void note(const char *what, int number) {
    char line[64];
    if (write(diary, line, snprintf(line, sizeof line, "%d %s %d\n", rank, what, number)) < 0) abort();
}

static void on_signal(int number) {
    note("signal", number);
    if (number != SIGUSR1 && number != SIGUSR2) told = 1;
}

static void leave_things_behind(void) {
    char path[64];
    snprintf(path, sizeof path, "/dev/shm/awkward-%d", getpid());
    open(path, O_RDWR | O_CREAT, 0600);
    if (system("setsid env -i sh -c \"trap '' TERM INT HUP; exec sleep 1000\" &")) abort();
}

int main(int argc, char **argv) {
    int size, sum, count = 0, go = 0, numbers[] = {SIGUSR1, SIGUSR2, SIGTERM, SIGINT, SIGQUIT};
    char path[4096], state[32], habit;
    FILE *file;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    habit = argv[2][rank % strlen(argv[2])];
    snprintf(path, sizeof path, "%s/diary", argv[1]);
    diary = open(path, O_WRONLY | O_CREAT | O_APPEND, 0666);
    for (int i = 0; i < (strchr("db", habit) ? 2 : 5); i++) signal(numbers[i], on_signal);
    snprintf(state, sizeof state, "state.%d", rank);
    if ((file = fopen(state, "r"))) {
        if (fscanf(file, "%d whole", &count) != 1) count = -1;
        fclose(file);
    }
    if (habit == 'f') leave_things_behind();
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    note("ready", count);
    if (habit == 'z') raise(SIGSTOP);
    if (habit == 'b') MPI_Recv(&go, 1, MPI_INT, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    snprintf(path, sizeof path, "%s/go", argv[1]);
    while (!(told && habit != 'i') && access(path, F_OK)) usleep(20000);
    if (!told) {
        MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
        if (rank == 0) printf("sum %d\n", sum);
        return MPI_Finalize();
    }
    if (strchr("qfi", habit)) return 0;
    for (int i = 0; strchr("sz", habit) && i < 30; i++) usleep(100000);
    file = fopen(state, "w");
    if (strchr("wa", habit)) {
        fputs("half", file);
        fflush(file);
        if (habit == 'a') MPI_Abort(MPI_COMM_WORLD, 3);
        for (;;) pause();
    }
    fprintf(file, "%d whole\n", count + 1);
    return fclose(file);
}
