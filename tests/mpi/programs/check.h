/* What the MPI tests share. Each runs on any even number of ranks, and aborts at a wrong result. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD
#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

static int rank, ranks, next, previous, partner;

#define CHECK(condition)                                                                           \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "rank %d: %s:%d: %s\n", rank, __func__, __LINE__, #condition);         \
            MPI_Abort(WORLD, 1);                                                                   \
        }                                                                                          \
    } while (0)

/* Names the case first, so that the output of a job that hangs shows where. */
#define RUN(test)                                                                                  \
    do {                                                                                           \
        if (rank == 0) puts(#test), fflush(stdout);                                                \
        test();                                                                                    \
        MPI_Barrier(WORLD);                                                                        \
    } while (0)

static inline void start(int threading) {
    int provided;
    MPI_Init_thread(NULL, NULL, threading, &provided);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    CHECK(provided >= threading && ranks % 2 == 0);
    next = (rank + 1) % ranks;
    previous = (rank + ranks - 1) % ranks;
    partner = rank ^ 1;
}

static inline int finish(void) {
    MPI_Finalize();
    if (rank == 0) puts("passed");
    return 0;
}

/* Bytes that differ by seed and by position, so that a misplaced piece shows. */
static inline char byte_at(size_t i, int seed) { return (char)(i + i / 251 + seed * 37); }

static inline void fill(char *bytes, size_t size, int seed) {
    for (size_t i = 0; i < size; i++) bytes[i] = byte_at(i, seed);
}

static inline int holds(const char *bytes, size_t size, int seed) {
    for (size_t i = 0; i < size; i++)
        if (bytes[i] != byte_at(i, seed)) return 0;
    return 1;
}

static inline char *filled(size_t size, int seed) {
    char *bytes = malloc(size + 1);
    fill(bytes, size, seed);
    return bytes;
}

static inline int bytes_in(MPI_Status *status) {
    int count;
    MPI_Get_count(status, MPI_BYTE, &count);
    return count;
}
