/* Use MPI-IO and parallel HDF5 in the ways that the arguments name, each as STEP:FILE. Like most
   programs, it ignores what the calls return. Rank 0 prints a sum of what all ranks have read. */
#include <hdf5.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { SIZE = 10000 };
#define IS(name) (strcmp(step, name) == 0)

static int rank, ranks, salt;

static void use_hdf5(const char *step, const char *name) {
    int values[SIZE];
    hsize_t count = SIZE, all = count * ranks, start = count * rank;
    hid_t access = H5Pcreate(H5P_FILE_ACCESS), creation = H5Pcreate(H5P_DATASET_CREATE);
    hid_t transfer = H5Pcreate(H5P_DATASET_XFER);
    hid_t memory = H5Screate_simple(1, &count, NULL), space = H5Screate_simple(1, &all, NULL);
    H5Pset_fapl_mpio(access, MPI_COMM_WORLD, MPI_INFO_NULL);
    H5Pset_obj_track_times(creation, 0); /* so that two runs give the same bytes */
    H5Pset_dxpl_mpio(transfer, IS("h5_write") ? H5FD_MPIO_INDEPENDENT : H5FD_MPIO_COLLECTIVE);
    H5Sselect_hyperslab(space, H5S_SELECT_SET, &start, NULL, &count, NULL);
    if (getenv("LATEST")) H5Pset_libver_bounds(access, H5F_LIBVER_LATEST, H5F_LIBVER_LATEST);
    if (IS("h5_read")) {
        long sum = 0, total;
        hid_t file = H5Fopen(name, H5F_ACC_RDONLY, access), set = H5Dopen2(file, "a", H5P_DEFAULT);
        H5Dread(set, H5T_NATIVE_INT, memory, space, transfer, values);
        H5Dclose(set);
        H5Fclose(file);
        for (int i = 0; i < SIZE; i++) sum += values[i];
        MPI_Reduce(&sum, &total, 1, MPI_LONG, MPI_SUM, 0, MPI_COMM_WORLD);
        if (rank == 0) printf("%s %s %ld\n", step, name, total);
        return;
    }
    hid_t file = H5Fcreate(name, H5F_ACC_TRUNC, H5P_DEFAULT, access);
    for (char title[] = "a"; title[0] < 'e'; title[0]++) {
        for (int i = 0; i < SIZE; i++) values[i] = rank * SIZE + i + title[0] + salt;
        hid_t set = H5Dcreate2(file, title, H5T_NATIVE_INT, space, H5P_DEFAULT, creation,
                               H5P_DEFAULT);
        H5Dwrite(set, H5T_NATIVE_INT, memory, space, transfer, values);
        H5Dclose(set);
        if (IS("h5_flush")) H5Fflush(file, H5F_SCOPE_GLOBAL);
    }
    H5Fclose(file);
}

static void write_many(int count) {
    char name[100];
    mkdir("many", 0777);
    for (int i = 0; i < count; i++) {
        snprintf(name, sizeof name, "many/%d", i);
        FILE *plain = fopen(name, "w");
        fputs(name, plain);
        fclose(plain);
    }
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    salt = getenv("SALT") ? atoi(getenv("SALT")) : 0;
    for (int n = 1; n < argc; n++) {
        char *step = strtok(argv[n], ":"), *name = strtok(NULL, ":");
        unsigned char mine[SIZE], read[SIZE] = {0};
        for (int i = 0; i < SIZE; i++) mine[i] = 1 + (i * 7 + rank * 31 + n + salt) % 250;
        MPI_Offset at = (MPI_Offset)rank * SIZE, next = (MPI_Offset)((rank + 1) % ranks) * SIZE;
        MPI_Status status;
        MPI_File file;
        MPI_Barrier(MPI_COMM_WORLD);
        if (IS("hang")) for (;;) pause();
        if (IS("compute")) {
            sleep(atoi(name));
            continue;
        }
        if (strncmp(step, "h5", 2) == 0) {
            use_hdf5(step, name);
            continue;
        }
        if (IS("mkdir") && rank == 0) mkdir(name, 0777);
        if (IS("delete") && rank == 0) MPI_File_delete(name, MPI_INFO_NULL);
        if (IS("rename") && rank == 0) rename(name, "renamed");
        if (IS("header") && rank == 0) {
            FILE *plain = fopen(name, "w");
            fputs("header", plain);
            fclose(plain);
        }
        if (IS("many")) {
            if (rank == 0) write_many(atoi(name));
            continue;
        }
        if (IS("mkdir") || IS("delete") || IS("rename") || IS("header")) continue;

        int reads = strncmp(step, "read", 4) == 0, mode = MPI_MODE_RDWR | MPI_MODE_CREATE;
        if (reads) mode = MPI_MODE_RDONLY;
        if (IS("update")) mode = MPI_MODE_WRONLY;
        if (IS("append")) mode |= MPI_MODE_APPEND;
        char own[100];
        snprintf(own, sizeof own, "%s.%d", name, rank);
        MPI_File_open(IS("own") ? MPI_COMM_SELF : MPI_COMM_WORLD, IS("own") ? own : name, mode,
                      MPI_INFO_NULL, &file);
        if (IS("hints")) {
            MPI_Info hints;
            MPI_File_get_info(file, &hints);
            MPI_File_set_view(file, 0, MPI_BYTE, MPI_BYTE, "native", hints);
        }
        if (IS("write_all") || IS("sync_read") || IS("hints"))
            MPI_File_write_at_all(file, at, mine, SIZE, MPI_BYTE, &status);
        if (IS("last") && rank == ranks - 1)
            MPI_File_write_at(file, 0, mine, SIZE, MPI_BYTE, &status);
        if (IS("write") || IS("own")) MPI_File_write_at(file, at, mine, SIZE, MPI_BYTE, &status);
        if (IS("update")) MPI_File_write_at(file, at + 6, mine, SIZE, MPI_BYTE, &status);
        if (IS("shorter")) {
            MPI_File_set_size(file, 0);
            MPI_Barrier(MPI_COMM_WORLD);
            MPI_File_write_at(file, at / 2, mine, SIZE / 2, MPI_BYTE, &status);
        }
        if (IS("strided")) {
            MPI_Datatype stripes;
            MPI_Type_vector(SIZE / 100, 100, 100 * ranks, MPI_BYTE, &stripes);
            MPI_Type_commit(&stripes);
            MPI_File_set_view(file, rank * 100, MPI_BYTE, stripes, "native", MPI_INFO_NULL);
            MPI_File_write(file, mine, SIZE, MPI_BYTE, &status);
        }
        if (IS("append")) {
            MPI_File_seek(file, at, MPI_SEEK_CUR);
            MPI_File_write_all(file, mine, SIZE, MPI_BYTE, &status);
        }
        if (IS("ordered")) MPI_File_write_ordered(file, mine, SIZE, MPI_BYTE, &status);
        if (IS("shared")) MPI_File_write_shared(file, mine, SIZE, MPI_BYTE, &status);
        if (IS("sync_read")) {
            MPI_File_sync(file);
            MPI_Barrier(MPI_COMM_WORLD);
            MPI_File_sync(file);
        }
        if (IS("own")) MPI_File_read_at(file, at, read, SIZE, MPI_BYTE, &status);
        if (IS("read") || IS("sync_read"))
            MPI_File_read_at(file, next, read, SIZE, MPI_BYTE, &status);
        if (IS("read_all")) MPI_File_read_at_all(file, next, read, SIZE, MPI_BYTE, &status);
        MPI_File_close(&file);
        long sum = 0, total;
        for (int i = 0; i < SIZE; i++) sum += (long)read[i] * (i + rank + 1);
        MPI_Reduce(&sum, &total, 1, MPI_LONG, MPI_SUM, 0, MPI_COMM_WORLD);
        if (rank == 0) printf("%s %s %ld\n", step, name, total);
    }
    MPI_Finalize();
}
