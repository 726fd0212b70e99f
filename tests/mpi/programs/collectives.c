/* Collectives, small and large, on the world and on communicators split from it. */
#include "check.h"

static const int LENGTHS[] = {1, 300, 20000};
static MPI_Comm group;
static int me, members;

/* `count` numbers that count up from `first`. */
static int *counting(int count, int first) {
    int *numbers = malloc(count * sizeof *numbers);
    for (int i = 0; i < count; i++) numbers[i] = first + i;
    return numbers;
}

static void broadcast(int length) {
    for (int root = 0; root < members; root += 3) {
        int *numbers = counting(length, me);
        MPI_Bcast(numbers, length, MPI_INT, root, group);
        for (int i = 0; i < length; i++) CHECK(numbers[i] == root + i);
        free(numbers);
    }
}

static void reduce(int length) {
    int *mine = counting(length, me), *result = counting(length, -1);
    MPI_Request request;
    MPI_Allreduce(mine, result, length, MPI_INT, MPI_SUM, group);
    for (int i = 0; i < length; i++) CHECK(result[i] == members * i + members * (members - 1) / 2);
    MPI_Reduce(mine, result, length, MPI_INT, MPI_MAX, 0, group);
    for (int i = 0; me == 0 && i < length; i++) CHECK(result[i] == members - 1 + i);
    MPI_Scan(mine, result, length, MPI_INT, MPI_SUM, group);
    for (int i = 0; i < length; i++) CHECK(result[i] == (me + 1) * i + me * (me + 1) / 2);
    MPI_Iallreduce(mine, result, length, MPI_INT, MPI_MIN, group, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (int i = 0; i < length; i++) CHECK(result[i] == i);
    free(mine), free(result);
}

static void gather_and_scatter(int length) {
    int *mine = counting(length, me * length), *all = counting(members * length, -7);
    MPI_Gather(mine, length, MPI_INT, all, length, MPI_INT, 0, group);
    memset(mine, 0, length * sizeof *mine);
    MPI_Scatter(all, length, MPI_INT, mine, length, MPI_INT, 0, group);
    MPI_Allgather(mine, length, MPI_INT, all, length, MPI_INT, group);
    for (int i = 0; i < members * length; i++) CHECK(all[i] == i);
    free(mine), free(all);
}

static void exchange(int length) {
    int total = members * length, *out = counting(total, me * total), *in = counting(total, -7);
    MPI_Alltoall(out, length, MPI_INT, in, length, MPI_INT, group);
    for (int i = 0; i < total; i++) CHECK(in[i] == i / length * total + me * length + i % length);
    free(out), free(in);
}

static void all_on(MPI_Comm communicator) {
    group = communicator;
    MPI_Comm_rank(group, &me);
    MPI_Comm_size(group, &members);
    for (int i = 0; i < COUNT(LENGTHS); i++) {
        broadcast(LENGTHS[i]);
        reduce(LENGTHS[i]);
        gather_and_scatter(LENGTHS[i]);
        exchange(LENGTHS[i]);
    }
}

static void collectives_work_on_the_world(void) { all_on(WORLD); }

static void two_halves_in_reverse_order_work_at_once(void) {
    MPI_Comm half, bridge;
    int theirs;
    MPI_Comm_split(WORLD, rank % 2, -rank, &half);
    all_on(half);
    CHECK(members == ranks / 2 && me == members - 1 - rank / 2);
    MPI_Intercomm_create(half, 0, WORLD, ranks - 1 - rank % 2, 0, &bridge);
    MPI_Sendrecv(&rank, 1, MPI_INT, me, 0, &theirs, 1, MPI_INT, me, 0, bridge, MPI_STATUS_IGNORE);
    CHECK(theirs == partner);
    MPI_Comm_free(&bridge);
    MPI_Comm_free(&half);
}

static void communicators_keep_their_messages_apart(void) {
    MPI_Comm copy;
    MPI_Request sends[2];
    int values[] = {1, 2}, value;
    MPI_Comm_dup(WORLD, &copy);
    MPI_Isend(&values[0], 1, MPI_INT, next, 0, WORLD, &sends[0]);
    MPI_Isend(&values[1], 1, MPI_INT, next, 0, copy, &sends[1]);
    MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, copy, MPI_STATUS_IGNORE);
    CHECK(value == 2);
    MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, MPI_STATUS_IGNORE);
    CHECK(value == 1);
    MPI_Waitall(2, sends, MPI_STATUSES_IGNORE);
    MPI_Comm_free(&copy);
}

int main(void) {
    start(MPI_THREAD_SINGLE);
    RUN(collectives_work_on_the_world);
    RUN(two_halves_in_reverse_order_work_at_once);
    RUN(communicators_keep_their_messages_apart);
    return finish();
}
