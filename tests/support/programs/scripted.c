/* scripted PLAN GATE: all ranks work through a list of file operations, one at a time.
 *
 * Each line of PLAN is "RANK VERB PATH OTHER OFFSET COUNT TAG". Files consist of records of 16
 * bytes, in which OFFSET and COUNT are measured. An operation that fails is passed over.
 * At "pause" the ranks wait for GATE/go, or leave at GATE/quit. If OTHER is not "-", each first
 * saves a checkpoint by that name, and a run that finds one starts from there.
 */
#include <fcntl.h>
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define IS(word) (!strcmp(op->verb, word))

struct op {
    int rank;
    char verb[16], path[128], other[128];
    long offset, count;
    unsigned long tag;
};

static unsigned long mix(unsigned long x) {
    for (int round = 0; round < 3; round++)
        x = (x ^ x >> 29) * 0x9e3779b97f4a7c15ul + 1;
    return x;
}

static void make_parents(const char *path) {
    char folder[128];
    for (const char *slash = path; (slash = strchr(slash, '/')); slash++) {
        snprintf(folder, slash - path + 1, "%s", path);
        mkdir(folder, 0777);
    }
}

/* A tag of 0 stands for zeros. */
static void put(const char *path, int flags, long offset, long count, unsigned long tag) {
    char *data = calloc(count + 1, 16);
    for (long at = 0; tag && at < count; at++)
        sprintf(data + 16 * at, "%015lx\n", mix(mix(tag) + at) >> 4);
    make_parents(path);
    int file = open(path, O_WRONLY | O_CREAT | flags, 0666);
    if (file >= 0 && pwrite(file, data, 16 * count, 16 * offset) < 0)
        exit(3);
    close(file);
    free(data);
}

static unsigned long digest(const char *path, unsigned long sum) {
    FILE *file = fopen(path, "r");
    for (int byte; file && (byte = getc(file)) != EOF;)
        sum = mix(sum + byte);
    if (file)
        fclose(file);
    return sum;
}

static int perform(const struct op *op) {
    struct stat before;
    int existed = !stat(op->path, &before);
    if (IS("write") || IS("append") || IS("patch") || IS("sneak")) {
        int flags = IS("write") ? O_TRUNC : IS("append") ? O_APPEND : 0;
        put(op->path, flags, op->offset, op->count, op->tag);
    }
    if (IS("derive"))
        put(op->path, O_TRUNC, 0, op->count, digest(op->other, op->tag));
    if (IS("sneak") && existed)
        return utimensat(AT_FDCWD, op->path, (struct timespec[]){before.st_atim, before.st_mtim}, 0);
    if (IS("rename") || IS("symlink") || IS("link")) {
        make_parents(op->path);
        if (!IS("rename"))
            unlink(op->path);
        return (IS("rename") ? rename : IS("link") ? link : symlink)(op->other, op->path);
    }
    if (IS("mkdir"))
        return make_parents(op->path), mkdir(op->path, 0777);
    if (IS("resize"))
        return truncate(op->path, 16 * op->count);
    return IS("remove") ? unlink(op->path) : IS("chmod") ? chmod(op->path, op->offset) : 0;
}

static int exists(const char *folder, const char *name) {
    char path[512];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return !access(path, F_OK);
}

/* MPI_Barrier spins, which is slow when ranks outnumber cores. */
static void barrier(void) {
    MPI_Request request;
    MPI_Ibarrier(MPI_COMM_WORLD, &request);
    for (int done = 0; MPI_Test(&request, &done, MPI_STATUS_IGNORE), !done;)
        usleep(200);
}

static void leave(int number) { _exit(128 + number); }

int main(int argc, char **argv) {
    static struct op ops[256];
    int rank, count = 0, first = 0;
    char name[512];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    signal(SIGTERM, leave);
#ifdef OPEN_A_FILE
    MPI_File file;
    MPI_File_open(MPI_COMM_WORLD, "mpi-io", MPI_MODE_WRONLY | MPI_MODE_CREATE, MPI_INFO_NULL, &file);
    MPI_File_close(&file);
#endif
    FILE *plan = fopen(argv[1], "r");
    for (struct op *op = ops; fscanf(plan, "%d %15s %127s %127s %ld %ld %lu", &op->rank, op->verb,
                                     op->path, op->other, &op->offset, &op->count, &op->tag) == 7;
         op++) {
        count++;
        snprintf(name, sizeof name, "%s.%d", op->other, rank);
        if (IS("pause") && exists(".", name))
            first = count;
    }
    MPI_Bcast(&first, 1, MPI_INT, 0, MPI_COMM_WORLD);
    for (struct op *op = ops + first; op < ops + count; op++) {
        barrier();
        if (IS("pause")) {
            snprintf(name, sizeof name, "%s.%d", op->other, rank);
            if (strcmp(op->other, "-"))
                put(name, O_TRUNC, 0, 1, op->tag + rank);
            snprintf(name, sizeof name, "%s/paused.%d", argv[2], rank);
            close(creat(name, 0666));
            while (!exists(argv[2], "go") && !exists(argv[2], "quit"))
                usleep(20000);
            if (exists(argv[2], "quit"))
                break;
#ifdef OPEN_LATER
        } else if (IS("mpi-io")) {
            MPI_File file;
            MPI_File_open(MPI_COMM_WORLD, op->path, MPI_MODE_WRONLY | MPI_MODE_CREATE, MPI_INFO_NULL, &file);
            MPI_File_write_at_all(file, rank, &rank, 1, MPI_BYTE, MPI_STATUS_IGNORE);
            MPI_File_close(&file);
#endif
        } else if (op->rank == rank)
            perform(op);
    }
    barrier();
    return MPI_Finalize();
}
