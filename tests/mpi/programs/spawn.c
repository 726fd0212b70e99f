/* A job spawns another, whose ranks have the same numbers, and they talk until one finalizes. */
#include "check.h"

enum { LENGTH = 300000 };

static void exchange(MPI_Comm comm, int peer, int ours, int theirs) {
    char *out = filled(LENGTH, ours), *in = malloc(LENGTH);
    MPI_Status status;
    MPI_Sendrecv(out, LENGTH, MPI_BYTE, peer, 0, in, LENGTH, MPI_BYTE, MPI_ANY_SOURCE, 0, comm,
                 &status);
    CHECK(status.MPI_SOURCE == peer && holds(in, LENGTH, theirs));
    free(out), free(in);
}

int main(int argc, char **argv) {
    MPI_Comm across, all;
    int sum;
    start(MPI_THREAD_SINGLE);
    MPI_Comm_get_parent(&across);
    int is_child = across != MPI_COMM_NULL, ours = is_child * ranks, theirs = ranks - ours;
    CHECK(argc == 1);
    if (!is_child)
        MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, ranks, MPI_INFO_NULL, 0, WORLD, &across,
                       MPI_ERRCODES_IGNORE);
    exchange(WORLD, partner, ours + rank, ours + partner);
    exchange(across, partner, ours + rank, theirs + partner);
    MPI_Intercomm_merge(across, is_child, &all);
    MPI_Allreduce(&(int){ours + rank}, &sum, 1, MPI_INT, MPI_SUM, all);
    CHECK(sum == ranks * (2 * ranks - 1));
    MPI_Comm_free(&all);
    MPI_Comm_disconnect(&across);
    return is_child ? MPI_Finalize() : finish();
}
