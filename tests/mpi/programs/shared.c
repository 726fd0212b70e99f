/* The ranks of a host and their shared windows, which the MPI must still offer when its messages go
 * through us. With an argument, the odd ranks first move to a host of another name. */
#define _GNU_SOURCE
#include "check.h"
#include <dlfcn.h>
#include <sched.h>
#include <unistd.h>

static int hosts = 1, local_rank, local_ranks;
static MPI_Comm host;

static int size_of(MPI_Comm comm) {
    int size;
    MPI_Comm_size(comm, &size);
    return size;
}

static void a_hosts_ranks_come_together_in_the_order_of_their_keys(void) {
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, -rank, MPI_INFO_NULL, &host);
    MPI_Comm_rank(host, &local_rank);
    local_ranks = size_of(host);
    CHECK(local_ranks == ranks / hosts && local_rank == (ranks - 1 - rank) / hosts);
}

static void a_rank_may_stay_out(void) {
    MPI_Comm rest;
    int kind = local_rank ? MPI_COMM_TYPE_SHARED : MPI_UNDEFINED;
    MPI_Comm_split_type(WORLD, kind, 0, MPI_INFO_NULL, &rest);
    CHECK(local_rank ? size_of(rest) == local_ranks - 1 : rest == MPI_COMM_NULL);
    if (local_rank) MPI_Comm_free(&rest);
    MPI_Comm_split_type(WORLD, MPI_UNDEFINED, 0, MPI_INFO_NULL, &rest);
    CHECK(rest == MPI_COMM_NULL);
}

static void a_guided_split_finds_the_same_ranks(void) {
#if MPI_VERSION >= 4
    MPI_Comm guided;
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "mpi_hw_resource_type", "mpi_shared_memory");
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_HW_GUIDED, 0, info, &guided);
    CHECK(size_of(guided) == local_ranks);
    MPI_Comm_free(&guided), MPI_Info_free(&info);
#endif
}

/* Rank r has r numbers, so the first has none. */
static void the_parts_lie_end_to_end_and_all_see_each_store(void) {
    MPI_Win window;
    MPI_Aint size;
    int *mine, *first, *theirs, *flavor, unit, found;
    MPI_Win_allocate_shared(local_rank * sizeof(int), sizeof(int), MPI_INFO_NULL, host, &mine,
                            &window);
    MPI_Win_get_attr(window, MPI_WIN_CREATE_FLAVOR, &flavor, &found);
    CHECK(found && *flavor == MPI_WIN_FLAVOR_SHARED);
    MPI_Win_fence(0, window);
    for (int i = 0; i < local_rank; i++) mine[i] = 100 + local_rank;
    MPI_Win_fence(0, window);
    MPI_Win_shared_query(window, MPI_PROC_NULL, &size, &unit, &first);
    CHECK(size == sizeof(int) && unit == sizeof(int));
    for (int r = 1; r < local_ranks; first += r++) {
        MPI_Win_shared_query(window, r, &size, &unit, &theirs);
        CHECK(theirs == first && size == r * unit && theirs[r - 1] == 100 + r);
    }
    MPI_Win_free(&window);
}

static void a_rank_that_only_watches_its_memory_sees_an_accumulate(void) {
    MPI_Win window;
    MPI_Info apart;
    volatile long *mine;
    MPI_Info_create(&apart);
    MPI_Info_set(apart, "alloc_shared_noncontig", "true");
    MPI_Win_allocate_shared(sizeof *mine, 1, apart, host, &mine, &window);
#ifdef MPICH
    CHECK((size_t)mine % 4096 == 0);
#endif
    MPI_Win_lock_all(MPI_MODE_NOCHECK, window);
    *mine = 0;
    MPI_Win_sync(window);
    MPI_Barrier(host);
    if (local_rank > 0) {
        MPI_Accumulate(&(long){1}, 1, MPI_LONG, 0, 0, 1, MPI_LONG, MPI_SUM, window);
        MPI_Win_flush(0, window);
    }
    while (local_rank == 0 && *mine < local_ranks - 1) MPI_Win_sync(window), sched_yield();
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window), MPI_Info_free(&apart);
}

static int mappings(void) {
    FILE *maps = fopen("/proc/self/maps", "r");
    int count = 0;
    for (int c; (c = getc(maps)) != EOF;) count += c == '\n';
    fclose(maps);
    return count;
}

static void a_freed_window_is_unmapped(void) {
    int before = mappings();
    for (int i = 0; i < 40; i++) {
        MPI_Win window;
        char *mine;
        MPI_Win_allocate_shared(i * 1000, 1, MPI_INFO_NULL, host, &mine, &window);
        MPI_Win_free(&window);
    }
    CHECK(mappings() < before + 20);
}

#ifdef MPICH
static void a_window_that_cannot_be_made_is_an_error_on_every_rank(void) {
    MPI_Win window;
    char *mine;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    CHECK(MPI_Win_allocate_shared(-1, 1, MPI_INFO_NULL, WORLD, &mine, &window));
    if (hosts > 1) {
        CHECK(MPI_Win_allocate_shared(1, 1, MPI_INFO_NULL, WORLD, &mine, &window));
        MPI_Comm_set_errhandler(host, MPI_ERRORS_RETURN);
        CHECK(MPI_Win_allocate_shared(1L << 60, 1, MPI_INFO_NULL, host, &mine, &window));
    }
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}

static void fortran_and_large_counts_get_the_same_answers(void) {
    void (*get_attr)(MPI_Fint *, MPI_Fint *, MPI_Aint *, MPI_Fint *, MPI_Fint *) =
        dlsym(dlopen("libmpifort.so", RTLD_NOW), "mpi_win_get_attr_");
    MPI_Win window;
    MPI_Aint flavor, size, unit;
    MPI_Fint key = MPI_WIN_CREATE_FLAVOR + 1, found, error;
    char *mine, *last;
    CHECK(get_attr);
    PMPI_Win_allocate_shared_c(10, 2, MPI_INFO_NULL, host, &mine, &window);
    PMPI_Win_shared_query_c(window, local_ranks - 1, &size, &unit, &last);
    CHECK(size == 10 && unit == 2 && last - mine == 10 * (local_ranks - 1 - local_rank));
    get_attr(&window, &key, &flavor, &found, &error);
    CHECK(!error && found && flavor == MPI_WIN_FLAVOR_SHARED);
    MPI_Win_free(&window);
}
#endif

int main(int argc, char **argv) {
    start(MPI_THREAD_SINGLE);
    if (argc > 1) {
        hosts = 2;
        MPI_Barrier(WORLD);
        if (rank % 2) CHECK(!unshare(CLONE_NEWUTS) && !sethostname(argv[1], strlen(argv[1])));
    }
    RUN(a_hosts_ranks_come_together_in_the_order_of_their_keys);
    RUN(a_rank_may_stay_out);
    RUN(a_guided_split_finds_the_same_ranks);
    RUN(the_parts_lie_end_to_end_and_all_see_each_store);
    RUN(a_rank_that_only_watches_its_memory_sees_an_accumulate);
    RUN(a_freed_window_is_unmapped);
#ifdef MPICH
    RUN(a_window_that_cannot_be_made_is_an_error_on_every_rank);
    RUN(fortran_and_large_counts_get_the_same_answers);
#endif
    MPI_Comm_free(&host);
    return finish();
}
