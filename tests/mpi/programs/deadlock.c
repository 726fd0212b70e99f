/* A job of two ranks that never finishes, in the way that the argument names. */
#include "check.h"

int main(int argc, char **argv) {
    int value = 0;
    start(MPI_THREAD_SINGLE);
    CHECK(argc == 2);
    MPI_Barrier(WORLD);
    if (!strcmp(argv[1], "tags")) {
        if (rank == 0) MPI_Send(&value, 1, MPI_INT, partner, 7, WORLD);
        MPI_Recv(&value, 1, MPI_INT, partner, rank == 0 ? 9 : 8, WORLD, MPI_STATUS_IGNORE);
    } else if (!strcmp(argv[1], "communicators")) {
        MPI_Comm other;
        MPI_Comm_dup(WORLD, &other);
        if (rank == 0) MPI_Send(&value, 1, MPI_INT, partner, 7, other);
        MPI_Recv(&value, 1, MPI_INT, partner, 7, WORLD, MPI_STATUS_IGNORE);
    } else if (!strcmp(argv[1], "collective")) {
        if (rank == 0) MPI_Barrier(WORLD);
        MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, MPI_STATUS_IGNORE);
    } else if (!strcmp(argv[1], "window")) {
        MPI_Win window;
        MPI_Win_create(&value, sizeof value, 1, MPI_INFO_NULL, WORLD, &window);
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, window);
        MPI_Barrier(WORLD);
        if (rank == 0) MPI_Win_lock(MPI_LOCK_SHARED, partner, 0, window);
        MPI_Win_fence(0, window);
    } else if (!strcmp(argv[1], "receive-from-finalized")) {
        if (rank == 0) MPI_Recv(&value, 1, MPI_INT, partner, 0, WORLD, MPI_STATUS_IGNORE);
    } else if (!strcmp(argv[1], "probe-for-finalized")) {
        if (rank == 0) MPI_Probe(partner, 0, WORLD, MPI_STATUS_IGNORE);
    } else {
        MPI_Ssend(&value, 1, MPI_INT, partner, 5, WORLD);
        MPI_Recv(&value, 1, MPI_INT, partner, 5, WORLD, MPI_STATUS_IGNORE);
    }
    return finish();
}
