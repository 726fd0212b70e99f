/* A miniature MPI, and a program that uses it. docs/porting.md walks through it.
 *
 *     cc mini_mpi.c $(pkg-config --cflags --libs prepost) -o mini_mpi
 *     prepost run -n 4 -- ./mini_mpi
 *
 * It has no queue, no credit and no table of requests: those are the engine's. Counts are in bytes,
 * and errors are fatal, as they are by default in MPI.
 */
#include "check.h"

/* ---- What mpi.h would have ---- */

enum { MPI_ANY_SOURCE = -1, MPI_ANY_TAG = -1, MPI_COMM_WORLD = 0 };
typedef int MPI_Comm;

typedef struct {
    int MPI_SOURCE, MPI_TAG;
    size_t count;
} MPI_Status;

typedef struct {
    /* False for a send that was complete at once. */
    bool open;
    prepost_request request;
} MPI_Request;

/* ---- Start and end ---- */

static prepost_endpoint *endpoint;
static int my_rank, rank_count;
static prepost_peer *peers;

void MPI_Init(void) {
    /* Many MPI programs lean on unlimited buffering of short messages. With an overdraft they slow
     * down and finish. The `?` lets the user's PREPOST_OVERDRAFT have the last word. */
    const char *settings[] = {"overdraft?=4MiB", NULL};
    check(prepost_join(settings, &endpoint));
    check(prepost_job(endpoint, &my_rank, &rank_count));
    peers = calloc(rank_count, sizeof *peers);
    for (int rank = 0; rank < rank_count; rank++)
        check(prepost_peer_of(endpoint, rank, &peers[rank]));
}

void MPI_Finalize(void) {
    check(prepost_close(endpoint, PREPOST_FOREVER));
    free(peers);
}

/* ---- Matching ---- */

/* The engine matches on a 64-bit tag. Ours has the MPI tag in its low 32 bits, then a bit that
 * keeps collectives apart from the program's own messages, then the communicator. */
static const uint64_t TAG_BITS = 0xffffffff, COLLECTIVE = 1ull << 32;

static uint64_t context_of(MPI_Comm comm) { return (uint64_t)comm << 33; }

/* The sender's rank rides beside the payload, so a receive from any source needs no look-up. */
static prepost_to destination(int rank, int tag, uint64_t context) {
    return (prepost_to){.size = sizeof(prepost_to),
                        .peer = peers[rank],
                        .tag = context | (uint32_t)tag,
                        .data = my_rank,
                        .flags = PREPOST_WITH_DATA};
}

static prepost_filter selection(int rank, int tag, uint64_t context) {
    return (prepost_filter){.size = sizeof(prepost_filter),
                            .peer = rank == MPI_ANY_SOURCE ? PREPOST_ANY_PEER : peers[rank],
                            .tag = context | (uint32_t)tag,
                            .ignore = tag == MPI_ANY_TAG ? TAG_BITS : 0};
}

static void fill(MPI_Status *status, uint64_t data, uint64_t tag, uint64_t len) {
    if (status) *status = (MPI_Status){(int)data, (int)(tag & TAG_BITS), len};
}

/* ---- Blocking calls ---- */

void MPI_Send(const void *data, size_t count, int rank, int tag, MPI_Comm comm) {
    prepost_to to = destination(rank, tag, context_of(comm));
    check(prepost_send_to(endpoint, &to, data, count, PREPOST_FOREVER));
}

void MPI_Ssend(const void *data, size_t count, int rank, int tag, MPI_Comm comm) {
    prepost_to to = destination(rank, tag, context_of(comm));
    to.flags |= PREPOST_UNTIL_MATCHED;
    check(prepost_send_to(endpoint, &to, data, count, PREPOST_FOREVER));
}

void MPI_Recv(void *data, size_t count, int rank, int tag, MPI_Comm comm, MPI_Status *status) {
    prepost_filter filter = selection(rank, tag, context_of(comm));
    prepost_envelope got = {.size = sizeof got};
    check(prepost_recv_matching(endpoint, &filter, data, count, &got, PREPOST_FOREVER));
    fill(status, got.data, got.tag, got.len);
}

/* ---- Requests ---- */

static MPI_Request start_send(const void *data, size_t count, prepost_to to) {
    prepost_buffer buffer = {.size = sizeof buffer, .data = (void *)data, .len = count};
    MPI_Request it = {0};
    it.open = check(prepost_start_send_to(endpoint, &to, &buffer, NULL, &it.request));
    return it;
}

static MPI_Request start_recv(void *data, size_t count, prepost_filter filter) {
    prepost_buffer buffer = {.size = sizeof buffer, .data = data, .len = count};
    MPI_Request it = {.open = true};
    check(prepost_start_recv_matching(endpoint, &filter, &buffer, NULL, &it.request));
    return it;
}

void MPI_Isend(const void *data, size_t count, int rank, int tag, MPI_Comm comm, MPI_Request *it) {
    *it = start_send(data, count, destination(rank, tag, context_of(comm)));
}

void MPI_Irecv(void *data, size_t count, int rank, int tag, MPI_Comm comm, MPI_Request *it) {
    *it = start_recv(data, count, selection(rank, tag, context_of(comm)));
}

/* Waiting for one request moves them all. Those that complete meanwhile keep their results. */
void MPI_Wait(MPI_Request *it, MPI_Status *status) {
    if (!it->open) return;
    prepost_completion done = {.size = sizeof done};
    check(prepost_wait(endpoint, it->request, &done, PREPOST_FOREVER));
    it->open = false;
    if (done.flags & PREPOST_MATCHED) fill(status, done.data, done.tag, done.len);
}

/* ---- A collective ---- */

/* In each round a rank hears from twice as far away, so that in the end it has heard of all. */
void MPI_Barrier(MPI_Comm comm) {
    uint64_t context = context_of(comm) | COLLECTIVE;
    for (int distance = 1; distance < rank_count; distance *= 2) {
        int from = (my_rank + rank_count - distance) % rank_count;
        int to = (my_rank + distance) % rank_count;
        MPI_Request heard = start_recv(NULL, 0, selection(from, distance, context));
        MPI_Request told = start_send(NULL, 0, destination(to, distance, context));
        MPI_Wait(&heard, NULL);
        MPI_Wait(&told, NULL);
    }
}

/* ---- A program ---- */

static void require(bool holds, const char *what) {
    if (holds) return;
    fprintf(stderr, "rank %d: %s\n", my_rank, what);
    exit(1);
}

int main(void) {
    enum { CELLS = 1 << 18, HALO = 1, REPORT = 100 };
    static int mine[CELLS], from_left[CELLS];
    MPI_Init();
    int left = (my_rank + rank_count - 1) % rank_count, right = (my_rank + 1) % rank_count;

    /* All ranks send first. So long a message waits for its receive, and the sends must not block.
     */
    for (int cell = 0; cell < CELLS; cell++) mine[cell] = my_rank + cell;
    MPI_Request sending, receiving;
    MPI_Status status;
    MPI_Isend(mine, sizeof mine, right, HALO, MPI_COMM_WORLD, &sending);
    MPI_Irecv(from_left, sizeof from_left, left, HALO, MPI_COMM_WORLD, &receiving);
    MPI_Wait(&receiving, &status);
    MPI_Wait(&sending, NULL);
    require(status.MPI_SOURCE == left && status.count == sizeof mine, "a wrong status");
    require(from_left[CELLS - 1] == left + CELLS - 1, "a wrong halo");
    MPI_Barrier(MPI_COMM_WORLD);

    /* The wildcards take no message of the barrier, which other ranks enter meanwhile. */
    int sum = from_left[0], part;
    if (my_rank > 0) {
        (my_rank % 2 ? MPI_Send : MPI_Ssend)(&sum, sizeof sum, 0, REPORT + my_rank, MPI_COMM_WORLD);
    }
    for (int count = 1; my_rank == 0 && count < rank_count; count++) {
        MPI_Recv(&part, sizeof part, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
        require(status.MPI_TAG == REPORT + status.MPI_SOURCE, "a wrong tag");
        sum += part;
    }
    MPI_Barrier(MPI_COMM_WORLD);
    if (my_rank == 0) printf("%d ranks add up to %d\n", rank_count, sum);
    MPI_Finalize();
    return 0;
}
