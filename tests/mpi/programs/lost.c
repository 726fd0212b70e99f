/* Rank 1 is killed while rank 0 waits for a message from it. */
#include "check.h"
#include <signal.h>

int main(void) {
    start(MPI_THREAD_SINGLE);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Request receive;
    if (rank == 1) {
        MPI_Send(NULL, 0, MPI_BYTE, partner, 0, WORLD);
        MPI_Recv(NULL, 0, MPI_BYTE, partner, 0, WORLD, MPI_STATUS_IGNORE);
        raise(SIGKILL);
    }
    MPI_Recv(NULL, 0, MPI_BYTE, partner, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Irecv(NULL, 0, MPI_BYTE, partner, 0, WORLD, &receive);
    MPI_Send(NULL, 0, MPI_BYTE, partner, 0, WORLD);
    if (MPI_Wait(&receive, MPI_STATUS_IGNORE) == MPI_SUCCESS) puts("received"), fflush(stdout);
    return MPI_Abort(WORLD, 3);
}
