/* What the tests of our one-sided component share: a window of any kind, with bytes as its unit. */
#include "check.h"

enum { BYTES = 1 << 20 };
enum kind { CREATED, ALLOCATED, DYNAMIC, KINDS };

static MPI_Win window;
static char *memory;
/* The displacement of each rank's first byte. */
static MPI_Aint *first;

static inline void open_window(enum kind kind) {
    MPI_Aint mine = 0;
    if (kind == ALLOCATED) MPI_Win_allocate(BYTES, 1, MPI_INFO_NULL, WORLD, &memory, &window);
    else memory = malloc(BYTES);
    if (kind == CREATED) MPI_Win_create(memory, BYTES, 1, MPI_INFO_NULL, WORLD, &window);
    if (kind == DYNAMIC) {
        MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &window);
        MPI_Win_attach(window, memory, BYTES);
        MPI_Get_address(memory, &mine);
    }
    memset(memory, 0, BYTES);
    first = malloc(ranks * sizeof *first);
    MPI_Allgather(&mine, 1, MPI_AINT, first, 1, MPI_AINT, WORLD);
}

static inline void close_window(enum kind kind) {
    MPI_Win_free(&window);
    if (kind != ALLOCATED) free(memory);
    free(first);
}

static inline MPI_Group group_of(int count, const int *members) {
    MPI_Group world, group;
    MPI_Comm_group(WORLD, &world);
    MPI_Group_incl(world, count, members, &group);
    MPI_Group_free(&world);
    return group;
}

static inline long add(int target, int offset, long amount) {
    long before;
    MPI_Fetch_and_op(&amount, &before, MPI_LONG, target, first[target] + offset, MPI_SUM, window);
    MPI_Win_flush(target, window);
    return before;
}

/* Through a window that is locked already. */
static inline long get(int target, int offset) {
    long value;
    MPI_Get(&value, 1, MPI_LONG, target, first[target] + offset, 1, MPI_LONG, window);
    MPI_Win_flush(target, window);
    return value;
}

static inline void put(int target, int offset, long value) {
    MPI_Put(&value, 1, MPI_LONG, target, first[target] + offset, 1, MPI_LONG, window);
    MPI_Win_flush(target, window);
}
