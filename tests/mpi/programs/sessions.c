/* Communicators that are made from groups alone, with no MPI_Init, in one session after another. */
#include "check.h"

#ifdef MPI_SESSION_NULL
static MPI_Comm from_group(MPI_Session session, const char *set, const char *name) {
    MPI_Group group;
    MPI_Comm comm;
    MPI_Group_from_session_pset(session, set, &group);
    MPI_Comm_create_from_group(group, name, MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Group_free(&group);
    return comm;
}

static void communicators_keep_their_messages_apart(MPI_Session session, int round) {
    MPI_Comm comms[3] = {from_group(session, "mpi://WORLD", "first")};
    MPI_Comm_rank(comms[0], &rank);
    MPI_Comm_size(comms[0], &ranks);
    /* Now the ranks give the next one different indexes. */
    MPI_Comm alone = rank == 0 ? from_group(session, "mpi://SELF", "alone") : MPI_COMM_NULL;
    comms[1] = from_group(session, "mpi://WORLD", "second");
    MPI_Comm_dup(comms[1], &comms[2]);
    for (int i = 0; i < 3; i++)
        MPI_Send(&(int){i + round}, 1, MPI_INT, (rank + 1) % ranks, 0, comms[i]);
    for (int i = 3; i--;) {
        int value;
        MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, 0, comms[i], MPI_STATUS_IGNORE);
        CHECK(value == i + round);
        MPI_Comm_free(&comms[i]);
    }
    if (rank == 0) MPI_Comm_free(&alone);
}

int main(void) {
    for (int round = 0; round < 2; round++) {
        MPI_Session session;
        MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
        communicators_keep_their_messages_apart(session, round);
        MPI_Session_finalize(&session);
    }
    if (rank == 0) puts("passed");
    return 0;
}
#else
int main(void) {
    fputs("this MPI has no sessions\n", stderr);
    return 1;
}
#endif
