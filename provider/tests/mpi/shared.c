/* A window of shared memory, which the MPI must still offer when its messages go through us. */
#include "check.h"

static void a_store_is_seen_by_the_ranks_that_share_the_window(void) {
    MPI_Comm host;
    MPI_Win window;
    MPI_Aint size;
    int *mine, *first, unit, leader = rank;
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    MPI_Bcast(&leader, 1, MPI_INT, 0, host);
    MPI_Win_allocate_shared(sizeof *mine, 1, MPI_INFO_NULL, host, &mine, &window);
    MPI_Win_fence(0, window);
    *mine = 100 + rank;
    MPI_Win_fence(0, window);
    MPI_Win_shared_query(window, 0, &size, &unit, &first);
    CHECK(*first == 100 + leader);
    MPI_Win_free(&window);
    MPI_Comm_free(&host);
}

int main(void) {
    start(MPI_THREAD_SINGLE);
    RUN(a_store_is_seen_by_the_ranks_that_share_the_window);
    return finish();
}
