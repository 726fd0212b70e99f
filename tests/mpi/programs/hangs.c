/* Jobs that never finish, each for one mistake. The argument names it. They are for four ranks. */
#include "check.h"

#define NO_STATUS MPI_STATUS_IGNORE
#define LONG (1 << 20)

static int data[LONG], result[LONG];

static void send_to(int to, int tag, MPI_Comm comm) { MPI_Send(data, 1, MPI_INT, to, tag, comm); }

/* A macro, so that the caller is the mistake's own function. */
#define RECEIVE(from, tag, comm) MPI_Recv(result, 1, MPI_INT, from, tag, comm, NO_STATUS)
#define SUM(count, comm) MPI_Allreduce(data, result, count, MPI_INT, MPI_SUM, comm)

static MPI_Comm split(int colour, const char *name) {
    MPI_Comm comm;
    MPI_Comm_split(WORLD, colour, rank, &comm);
    MPI_Comm_set_name(comm, name);
    return comm;
}

static MPI_Win window(void) {
    MPI_Win win;
    MPI_Win_create(result, 64, 4, MPI_INFO_NULL, WORLD, &win);
    MPI_Win_set_name(win, "table");
    return win;
}

static MPI_Group only(int member) {
    MPI_Group world, group;
    MPI_Comm_group(WORLD, &world);
    MPI_Group_incl(world, 1, &member, &group);
    return group;
}

static void wrong_tag(void) {
    if (rank == 0) send_to(1, 7, WORLD);
    if (rank == 1) RECEIVE(0, 8, WORLD);
}

static void wrong_tag_of_a_long_message(void) {
    if (rank == 2) MPI_Send(data, LONG, MPI_INT, 3, 7, WORLD);
    if (rank == 3) MPI_Recv(result, LONG, MPI_INT, 2, 8, WORLD, NO_STATUS);
}

static void probe_for_wrong_tag(void) {
    if (rank == 0) send_to(1, 7, WORLD);
    if (rank == 1) MPI_Probe(0, 8, WORLD, NO_STATUS);
}

static void matched_probe_for_wrong_tag(void) {
    MPI_Message message;
    if (rank == 3) send_to(1, 7, WORLD);
    if (rank == 1) MPI_Mprobe(MPI_ANY_SOURCE, 8, WORLD, &message, NO_STATUS);
}

static void wrong_communicator(void) {
    MPI_Comm half = split(rank / 2, "half");
    if (rank == 0) send_to(1, 7, half);
    if (rank == 1) RECEIVE(0, 7, WORLD);
    MPI_Barrier(WORLD);
}

static void any_tag_on_wrong_communicator(void) {
    MPI_Comm copy = split(0, "copy");
    if (rank == 2) send_to(0, 7, WORLD);
    if (rank == 0) RECEIVE(MPI_ANY_SOURCE, MPI_ANY_TAG, copy);
}

static void wrong_source(void) {
    if (rank == 2) send_to(1, 7, WORLD);
    if (rank == 1) RECEIVE(0, 7, WORLD);
    MPI_Barrier(WORLD);
}

static void wrong_destination(void) {
    if (rank == 0) send_to(2, 7, WORLD);
    if (rank == 1) RECEIVE(0, 7, WORLD);
    MPI_Barrier(WORLD);
}

static void facing_synchronous_sends(void) {
    if (rank < 2) MPI_Ssend(data, 1, MPI_INT, partner, 5, WORLD);
    if (rank < 2) RECEIVE(partner, 5, WORLD);
}

static void ring_of_long_sends(void) {
    MPI_Send(data, LONG, MPI_INT, next, 5, WORLD);
    MPI_Recv(result, LONG, MPI_INT, previous, 5, WORLD, NO_STATUS);
}

static void facing_floods(void) {
    for (int i = 0; rank < 2 && i < 100000; i++) MPI_Send(data, 1000, MPI_INT, partner, 5, WORLD);
}

static void ring_of_receives(void) {
    RECEIVE(previous, 5, WORLD);
    send_to(next, 5, WORLD);
}

static void receive_from_itself(void) {
    if (rank == 2) RECEIVE(2, 5, WORLD);
}

static void wildcard_too_many(void) {
    if (rank > 0) send_to(0, 5, WORLD);
    for (int i = 0; rank == 0 && i < ranks; i++) RECEIVE(MPI_ANY_SOURCE, 5, WORLD);
}

static void wildcard_takes_anothers_message(void) {
    if (rank == 1) send_to(0, 5, WORLD);
    if (rank == 0) RECEIVE(MPI_ANY_SOURCE, 5, WORLD), RECEIVE(1, 5, WORLD);
}

static void waitall_with_one_wrong_tag(void) {
    MPI_Request requests[2];
    MPI_Irecv(result, 1, MPI_INT, previous, 1, WORLD, &requests[0]);
    MPI_Irecv(result + 1, 1, MPI_INT, next, 2, WORLD, &requests[1]);
    send_to(next, 1, WORLD);
    send_to(previous, rank == 2 ? 3 : 2, WORLD);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
}

static void waitall_before_the_sends(void) {
    MPI_Request request;
    if (rank < 2) return;
    MPI_Irecv(result, 1, MPI_INT, partner, 1, WORLD, &request);
    MPI_Waitall(1, &request, MPI_STATUSES_IGNORE);
    send_to(partner, 1, WORLD);
}

/* The receive that is not waited for looks like a mistake in a tag, and is none. */
static void wait_beside_an_idle_receive(void) {
    MPI_Request idle, request;
    if (rank > 1) return;
    MPI_Irecv(result + 1, 1, MPI_INT, 3, 99, WORLD, &idle);
    MPI_Irecv(result, 1, MPI_INT, partner, 1, WORLD, &request);
    MPI_Wait(&request, NO_STATUS);
}

static void waitany_once_too_often(void) {
    MPI_Request requests[2];
    int index;
    if (rank == 1) send_to(0, 1, WORLD);
    for (int i = 0; rank == 0 && i < 2; i++)
        MPI_Irecv(result + i, 1, MPI_INT, i + 1, 1, WORLD, &requests[i]);
    for (int i = 0; rank == 0 && i < 2; i++) MPI_Waitany(2, requests, &index, NO_STATUS);
}

static void sender_leaves_early(void) {
    if (rank == 0) RECEIVE(3, 5, WORLD);
}

static void receiver_leaves_early(void) {
    if (rank == 0) MPI_Ssend(data, 1, MPI_INT, 3, 5, WORLD);
}

static void skipped_allreduce(void) {
    if (rank != 3) SUM(1, WORLD);
    if (rank == 3) RECEIVE(0, 5, WORLD);
}

static void barrier_left_for_finalize(void) {
    if (rank != 1) MPI_Barrier(WORLD);
}

static void skipped_on_a_split_communicator(void) {
    MPI_Comm half = split(rank % 2, "column");
    if (rank != 3) SUM(1, half);
    if (rank == 3) RECEIVE(1, 5, WORLD);
}

static void root_skips_bcast(void) {
    if (rank != 2) MPI_Bcast(data, 1, MPI_INT, 2, WORLD);
}

static void skipped_gather(void) {
    if (rank != 1) MPI_Gather(data, 1, MPI_INT, result, 1, MPI_INT, 0, WORLD);
}

static void skipped_comm_dup(void) {
    MPI_Comm copy;
    if (rank != 2) MPI_Comm_dup(WORLD, &copy);
}

static void skipped_ibarrier(void) {
    MPI_Request request;
    if (rank == 3) return;
    MPI_Ibarrier(WORLD, &request);
    MPI_Wait(&request, NO_STATUS);
}

static void barrier_against_allreduce(void) {
    if (rank == 0) MPI_Barrier(WORLD);
    SUM(1, WORLD);
    if (rank != 0) MPI_Barrier(WORLD);
}

static void barriers_in_opposite_orders(void) {
    MPI_Comm both[] = {split(0, "first"), split(0, "second")};
    MPI_Barrier(both[rank == 3]);
    MPI_Barrier(both[rank != 3]);
}

static void bcast_from_different_roots(void) { MPI_Bcast(data, 1, MPI_INT, partner, WORLD); }

static void reduce_to_different_roots(void) {
    MPI_Reduce(data, result, 1, MPI_INT, MPI_SUM, rank, WORLD);
}

static void locks_in_opposite_orders(void) {
    MPI_Win win = window();
    if (rank < 2) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, win), MPI_Win_flush(rank, win);
    MPI_Barrier(WORLD);
    if (rank < 2) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, partner, 0, win), MPI_Win_flush(partner, win);
    MPI_Barrier(WORLD);
}

static void lock_never_unlocked(void) {
    MPI_Win win = window();
    if (rank == 2) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win), MPI_Win_flush(0, win);
    MPI_Barrier(WORLD);
    if (rank == 1) MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, win), MPI_Win_flush(0, win);
    MPI_Barrier(WORLD);
}

static void missing_fence(void) {
    MPI_Win win = window();
    MPI_Win_fence(0, win);
    if (rank != 2) MPI_Win_fence(0, win);
    if (rank == 2) RECEIVE(0, 5, WORLD);
}

static void missing_post(void) {
    MPI_Win win = window();
    if (rank == 0) {
        MPI_Win_start(only(1), 0, win);
        MPI_Put(data, 1, MPI_INT, 1, 0, 1, MPI_INT, win);
        MPI_Win_complete(win);
    }
    MPI_Barrier(WORLD);
}

static void missing_complete(void) {
    MPI_Win win = window();
    if (rank == 1) MPI_Win_post(only(0), 0, win), MPI_Win_wait(win);
    if (rank == 0) MPI_Win_start(only(1), 0, win);
    MPI_Barrier(WORLD);
}

#define CASE(name)                                                                                 \
    if (!strcmp(argv[1], #name)) name(), ran++

int main(int argc, char **argv) {
    int ran = 0;
    start(argc > 2 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE);
    MPI_Barrier(WORLD);
    CASE(wrong_tag);
    CASE(wrong_tag_of_a_long_message);
    CASE(probe_for_wrong_tag);
    CASE(matched_probe_for_wrong_tag);
    CASE(wrong_communicator);
    CASE(any_tag_on_wrong_communicator);
    CASE(wrong_source);
    CASE(wrong_destination);
    CASE(facing_synchronous_sends);
    CASE(ring_of_long_sends);
    CASE(facing_floods);
    CASE(ring_of_receives);
    CASE(receive_from_itself);
    CASE(wildcard_too_many);
    CASE(wildcard_takes_anothers_message);
    CASE(waitall_with_one_wrong_tag);
    CASE(waitall_before_the_sends);
    CASE(wait_beside_an_idle_receive);
    CASE(waitany_once_too_often);
    CASE(sender_leaves_early);
    CASE(receiver_leaves_early);
    CASE(skipped_allreduce);
    CASE(barrier_left_for_finalize);
    CASE(skipped_on_a_split_communicator);
    CASE(root_skips_bcast);
    CASE(skipped_gather);
    CASE(skipped_comm_dup);
    CASE(skipped_ibarrier);
    CASE(barrier_against_allreduce);
    CASE(barriers_in_opposite_orders);
    CASE(bcast_from_different_roots);
    CASE(reduce_to_different_roots);
    CASE(locks_in_opposite_orders);
    CASE(lock_never_unlocked);
    CASE(missing_fence);
    CASE(missing_post);
    CASE(missing_complete);
    CHECK(ran == 1);
    return finish();
}
