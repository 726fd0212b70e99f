/* A receive from any source takes the message that a probe for any source has just found.
 * MPI_Dist_graph_create relies on that, and MPICH breaks it by itself. */
#include "check.h"

int main(void) {
    MPI_Request send;
    MPI_Status probed, received;
    int value;
    start(MPI_THREAD_SINGLE);
    if (rank == 0) MPI_Probe(partner, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Isend(&rank, 1, MPI_INT, 0, 0, WORLD, &send);
    for (int i = 0; rank == 0 && i < ranks; i++) {
        MPI_Probe(MPI_ANY_SOURCE, 0, WORLD, &probed);
        MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, &received);
        if (probed.MPI_SOURCE != received.MPI_SOURCE) puts("differs");
    }
    MPI_Wait(&send, MPI_STATUS_IGNORE);
    return finish();
}
