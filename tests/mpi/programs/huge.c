/* Messages whose lengths do not fit in 31 and in 32 bits. */
#include "check.h"

enum { MIB = 1 << 20 };

/* The sender's pages stay untouched but for a mark in each mebibyte, so they take no memory. */
static void deliver(int mebibytes, int extra) {
    size_t size = (size_t)mebibytes * MIB + extra;
    char *bytes = calloc(size, 1);
    MPI_Datatype mebibyte, whole;
    MPI_Type_contiguous(MIB, MPI_BYTE, &mebibyte);
    MPI_Type_create_struct(2, (int[]){mebibytes, extra}, (MPI_Aint[]){0, size - extra},
                           (MPI_Datatype[]){mebibyte, MPI_BYTE}, &whole);
    MPI_Type_commit(&whole);
    if (rank == 0) {
        for (size_t at = 0; at < size; at += MIB) bytes[at] = at / MIB % 127 + 1;
        bytes[size - 1] = -1;
        MPI_Send(bytes, 1, whole, 1, 0, WORLD);
    } else if (rank == 1) {
        MPI_Recv(bytes, 1, whole, 0, 0, WORLD, MPI_STATUS_IGNORE);
        for (size_t at = 0; at < size - 1; at += MIB)
            CHECK(bytes[at] == (char)(at / MIB % 127 + 1));
        CHECK(bytes[size - 1] == -1);
    }
    MPI_Type_free(&whole), MPI_Type_free(&mebibyte);
    free(bytes);
}

static void two_gibibytes_arrive(void) { deliver(2048, 0); }

static void four_gibibytes_and_a_byte_arrive(void) { deliver(4096, 1); }

int main(void) {
    start(MPI_THREAD_SINGLE);
    RUN(two_gibibytes_arrive);
    RUN(four_gibibytes_and_a_byte_arrive);
    return finish();
}
