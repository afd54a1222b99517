/* consumer FOLDER: use CPU time and memory, and run until FOLDER/go exists.
 *
 * Rank R holds 100 (R + 1) MB and computes for (R + 1) / 2 s; ten short-lived children and a daemon
 * add 1 s. Each process notes in FOLDER/diary the milliseconds that it has used by its own count.
 */
#include <fcntl.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static int rank, diary;
char *memory;

static void compute(double seconds) {
    while (clock() < seconds * CLOCKS_PER_SEC)
        for (volatile int i = 0; i < 100000; i++) continue;
    dprintf(diary, "%d cpu %ld\n", rank, clock() / (CLOCKS_PER_SEC / 1000));
}

int main(int argc, char **argv) {
    char path[4096];
    int done[2];
    struct rusage usage;
    rank = atoi(getenv("CONDOR_MPI_RANK"));
    snprintf(path, sizeof path, "%s/diary", argv[1]);
    diary = open(path, O_WRONLY | O_CREAT | O_APPEND, 0666);
    if (pipe(done)) return 1;
    for (int i = 0; i <= 10; i++) {
        if (!fork()) {
            if (i < 10) compute(0.05);
            else if (setsid() > 0 && !fork()) compute(0.5), close(done[1]), pause();
            _exit(0);
        }
        wait(NULL);
    }
    close(done[1]);
    if (read(done[0], path, 1)) return 1;
    MPI_Init(&argc, &argv);
    memory = malloc((rank + 1) * 100000000L);
    memset(memory, 1, (rank + 1) * 100000000L);
    compute((rank + 1) / 2.0);
    getrusage(RUSAGE_SELF, &usage);
    dprintf(diary, "%d ready %ld\n", rank, usage.ru_maxrss);
    snprintf(path, sizeof path, "%s/go", argv[1]);
    while (access(path, F_OK)) usleep(100000);
    return MPI_Finalize();
}
