/* Traffic whose profile is known. Rank 2 keeps the others waiting, and rank 0 floods rank 1. */
#include "check.h"
#include <unistd.h>

static char bytes[1 << 20];

static void pass(int from, int to, int count, int size) {
    for (int i = 0; i < count; i++) {
        if (rank == from) MPI_Send(bytes, size, MPI_BYTE, to, 1, WORLD);
        if (rank == to) MPI_Recv(bytes, size, MPI_BYTE, from, 1, WORLD, MPI_STATUS_IGNORE);
    }
}

int main(void) {
    static MPI_Request requests[2000];
    start(MPI_THREAD_SINGLE);
    if (rank == 2) sleep(2);
    for (int to = 0; to < ranks; to++) pass(2, to, to != 2, 8);
    pass(3, 2, 50, sizeof bytes);
    for (int i = 0; rank == 0 && i < COUNT(requests); i++)
        MPI_Isend(bytes, 1000, MPI_BYTE, 1, 2, WORLD, &requests[i]);
    pass(0, 1, 1, 1000);
    for (int i = 0; rank == 1 && i < COUNT(requests); i++)
        MPI_Recv(bytes, 1000, MPI_BYTE, 0, 2, WORLD, MPI_STATUS_IGNORE);
    if (rank == 0) MPI_Waitall(COUNT(requests), requests, MPI_STATUSES_IGNORE);
    return finish();
}
