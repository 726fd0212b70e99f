/* The communication of real MPI programs, on any number of ranks. Every step sends new data, and
 * reads all that it receives. Figures are TEST_BYTES, in nanoseconds a step:
 *
 *   halo         so many bytes to each of two neighbours on a ring
 *   strided      the same as a column of doubles, by a vector datatype
 *   persistent   the same by persistent requests
 *   probe        to the next rank, which learns the source and length by a probe
 *   alltoall     for each pair
 *   allreduce    a sum of doubles
 *   bcast        from each rank in turn
 *   counter      a fetch-and-add of 8 bytes and a flush, at the next rank, by MPI_Win_allocate
 *   heapcounter  the same by MPI_Win_create */
#include "timing.h"

static unsigned char turn;
static int neighbours[2];

static void halo(int size) {
    MPI_Request requests[4];
    turn++;
    for (int side = 0; side < 2; side++)
        MPI_Irecv(incoming + side * size, size, MPI_BYTE, neighbours[side], side, MPI_COMM_WORLD,
                  &requests[side]);
    memset(outgoing, turn + rank, 2 * size);
    for (int side = 0; side < 2; side++)
        MPI_Isend(outgoing + side * size, size, MPI_BYTE, neighbours[side], !side, MPI_COMM_WORLD,
                  &requests[2 + side]);
    MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
    for (int side = 0; side < 2; side++)
        require(all_are(incoming + side * size, size, turn + neighbours[side]), "a halo is wrong");
}

/* Each row of the grid has a cell for each side, and two that stay at home. */
enum { ROW = 4 };
static MPI_Datatype column;

static void strided(int size) {
    double *from = (double *)outgoing, *to = (double *)incoming;
    int rows = size / sizeof *from, wrong = 0;
    MPI_Request requests[4];
    turn++;
    for (int side = 0; side < 2; side++)
        MPI_Irecv(to + side, 1, column, neighbours[side], side, MPI_COMM_WORLD, &requests[side]);
    for (int row = 0; row < rows; row++) from[row * ROW] = from[row * ROW + 1] = turn + rank + row;
    for (int side = 0; side < 2; side++)
        MPI_Isend(from + side, 1, column, neighbours[side], !side, MPI_COMM_WORLD,
                  &requests[2 + side]);
    MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
    for (int row = 0; row < rows; row++)
        for (int side = 0; side < 2; side++)
            wrong |= to[row * ROW + side] != turn + neighbours[side] + row;
    require(!wrong, "a column is wrong");
}

static double seconds_strided(int size) {
    MPI_Type_vector(size / sizeof(double), 1, ROW, MPI_DOUBLE, &column);
    MPI_Type_commit(&column);
    double seconds = seconds_per_step(strided, size);
    MPI_Type_free(&column);
    return seconds;
}

static MPI_Request prepared[4];

static void persistent(int size) {
    turn++;
    MPI_Startall(2, prepared);
    memset(outgoing, turn + rank, 2 * size);
    MPI_Startall(2, prepared + 2);
    MPI_Waitall(4, prepared, MPI_STATUSES_IGNORE);
    for (int side = 0; side < 2; side++)
        require(all_are(incoming + side * size, size, turn + neighbours[side]), "a halo is wrong");
}

static double seconds_persistent(int size) {
    for (int side = 0; side < 2; side++) {
        MPI_Recv_init(incoming + side * size, size, MPI_BYTE, neighbours[side], side,
                      MPI_COMM_WORLD, &prepared[side]);
        MPI_Send_init(outgoing + side * size, size, MPI_BYTE, neighbours[side], !side,
                      MPI_COMM_WORLD, &prepared[2 + side]);
    }
    double seconds = seconds_per_step(persistent, size);
    for (int i = 0; i < 4; i++) MPI_Request_free(&prepared[i]);
    return seconds;
}

static void probe(int size) {
    MPI_Request send;
    MPI_Status status;
    int count;
    turn++;
    memset(outgoing, turn + rank, size);
    MPI_Isend(outgoing, size, MPI_BYTE, neighbours[1], turn, MPI_COMM_WORLD, &send);
    MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
    MPI_Get_count(&status, MPI_BYTE, &count);
    MPI_Recv(incoming, count, MPI_BYTE, status.MPI_SOURCE, status.MPI_TAG, MPI_COMM_WORLD,
             MPI_STATUS_IGNORE);
    MPI_Wait(&send, MPI_STATUS_IGNORE);
    require(count == size && all_are(incoming, size, turn + neighbours[0]), "a probe is wrong");
}

static void bcast(int size) {
    int root = ++turn % ranks;
    if (rank == root) memset(incoming, turn, size);
    MPI_Bcast(incoming, size, MPI_BYTE, root, MPI_COMM_WORLD);
    require(all_are(incoming, size, turn), "a broadcast is wrong");
}

static MPI_Win window;
static long tickets;

static void counter(int size) {
    long one = 1, ticket;
    MPI_Fetch_and_op(&one, &ticket, MPI_LONG, neighbours[1], 0, MPI_SUM, window);
    MPI_Win_flush(neighbours[1], window);
    require(size == sizeof one && ticket == tickets++, "a ticket is wrong");
}

static double seconds_counting(int on_heap, int size) {
    long *cell = (long *)incoming;
    if (on_heap) MPI_Win_create(cell, 64, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    else MPI_Win_allocate(64, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &cell, &window);
    MPI_Win_lock_all(0, window);
    *cell = tickets = 0;
    MPI_Win_sync(window);
    MPI_Barrier(MPI_COMM_WORLD);
    double seconds = seconds_per_step(counter, size);
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
    return seconds;
}

static void alltoall(int size) {
    turn++;
    for (int to = 0; to < ranks; to++) memset(outgoing + to * size, turn + 16 * rank + to, size);
    MPI_Alltoall(outgoing, size, MPI_BYTE, incoming, size, MPI_BYTE, MPI_COMM_WORLD);
    for (int from = 0; from < ranks; from++)
        require(all_are(incoming + from * size, size, turn + 16 * from + rank), "a block is wrong");
}

static void allreduce(int size) {
    double *terms = (double *)outgoing, *sums = (double *)incoming;
    int count = size / sizeof *terms;
    turn++;
    for (int i = 0; i < count; i++) terms[i] = turn + rank;
    MPI_Allreduce(terms, sums, count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    int all_equal = memcmp(sums, sums + 1, (count - 1) * sizeof *sums) == 0;
    require(all_equal && sums[0] == ranks * turn + ranks * (ranks - 1) / 2, "a sum is wrong");
}

static double seconds_of(const char *test, int n) {
    if (!strcmp(test, "halo") && n <= LARGEST / 2) return seconds_per_step(halo, n);
    if (!strcmp(test, "strided") && n >= 8 && n <= LARGEST / ROW) return seconds_strided(n);
    if (!strcmp(test, "persistent") && n <= LARGEST / 2) return seconds_persistent(n);
    if (!strcmp(test, "probe")) return seconds_per_step(probe, n);
    if (!strcmp(test, "alltoall") && n <= LARGEST / ranks) return seconds_per_step(alltoall, n);
    if (!strcmp(test, "allreduce") && n >= 8) return seconds_per_step(allreduce, n);
    if (!strcmp(test, "bcast")) return seconds_per_step(bcast, n);
    if (!strcmp(test, "counter") && n == 8) return seconds_counting(0, n);
    require(!strcmp(test, "heapcounter") && n == 8, "no such figure");
    return seconds_counting(1, n);
}

static void run(const char *figure, const char *test, int n) {
    require(n >= 1, "no such figure");
    neighbours[0] = (rank + ranks - 1) % ranks;
    neighbours[1] = (rank + 1) % ranks;
    report(figure, seconds_of(test, n) * 1e9, "ns");
}
