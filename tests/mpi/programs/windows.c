/* One-sided communication: put, get, accumulate and compare-and-swap, under each kind of epoch. */
#include "check.h"

enum { BYTES = 400000, ROUNDS = 20 };
static const int SIZES[] = {1, 200, 5000, BYTES};
static MPI_Win window;
static char *memory;

/* Every rank's window holds zeros when this returns. */
static void clear(void) {
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, window);
    memset(memory, 0, BYTES);
    MPI_Win_unlock(rank, window);
    MPI_Barrier(WORLD);
}

/* A number in rank 0's window, once every rank has finished with it. */
static long settled(int offset) {
    long value;
    MPI_Barrier(WORLD);
    MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window);
    MPI_Get(&value, 1, MPI_LONG, 0, offset, 1, MPI_LONG, window);
    MPI_Win_unlock(0, window);
    return value;
}

static void puts_and_gets_move_between_fences(void) {
    for (int i = 0; i < COUNT(SIZES); i++) {
        int size = SIZES[i], offset = BYTES - size;
        char *out = filled(size, rank + i), *in = filled(size, -1);
        MPI_Win_fence(0, window);
        MPI_Put(out, size, MPI_BYTE, next, offset, size, MPI_BYTE, window);
        MPI_Win_fence(0, window);
        CHECK(holds(memory + offset, size, previous + i));
        MPI_Get(in, size, MPI_BYTE, next, offset, size, MPI_BYTE, window);
        MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
        CHECK(holds(in, size, rank + i));
        free(out), free(in);
    }
}

static void a_strided_put_arrives_within_its_epoch(void) {
    MPI_Group world, other;
    MPI_Datatype strided;
    char *out = filled(1000, rank);
    clear();
    MPI_Comm_group(WORLD, &world);
    MPI_Group_incl(world, 1, &partner, &other);
    MPI_Type_vector(10, 100, 200, MPI_BYTE, &strided);
    MPI_Type_commit(&strided);
    MPI_Win_post(other, 0, window);
    MPI_Win_start(other, 0, window);
    MPI_Put(out, 1000, MPI_BYTE, partner, 0, 1, strided, window);
    MPI_Win_complete(window);
    MPI_Win_wait(window);
    for (int i = 0; i < 2000; i++)
        CHECK(memory[i] == (i % 200 < 100 ? byte_at(i / 200 * 100 + i % 200, partner) : 0));
    MPI_Type_free(&strided);
    MPI_Group_free(&other), MPI_Group_free(&world);
    free(out);
}

static void accumulates_from_all_ranks_add_up(void) {
    enum { LENGTH = 3000 };
    static double halves[LENGTH];
    long mine = rank, last = sizeof halves;
    for (int i = 0; i < LENGTH; i++) halves[i] = i + 0.5;
    clear();
    MPI_Win_fence(0, window);
    for (int round = 0; round < 3; round++)
        MPI_Accumulate(halves, LENGTH, MPI_DOUBLE, 0, 0, LENGTH, MPI_DOUBLE, MPI_SUM, window);
    MPI_Accumulate(&mine, 1, MPI_LONG, 0, last, 1, MPI_LONG, MPI_MAX, window);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    for (int i = 0; rank == 0 && i < LENGTH; i++)
        CHECK(((double *)memory)[i] == 3 * ranks * halves[i]);
    CHECK(settled(last) == ranks - 1);
}

static void fetch_and_add_gives_each_ticket_once(void) {
    long one = 1, ticket, sum = 0, tickets = ROUNDS * ranks;
    clear();
    MPI_Win_lock_all(0, window);
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Fetch_and_op(&one, &ticket, MPI_LONG, 0, 0, MPI_SUM, window);
        MPI_Win_flush(0, window);
        sum += ticket;
    }
    MPI_Win_unlock_all(window);
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_LONG, MPI_SUM, WORLD);
    CHECK(sum == tickets * (tickets - 1) / 2 && settled(0) == tickets);
}

static void compare_and_swap_loses_no_increment(void) {
    long expected = 0, found;
    clear();
    MPI_Win_lock_all(0, window);
    for (int won = 0; won < ROUNDS;) {
        long raised = expected + 1;
        MPI_Compare_and_swap(&raised, &expected, &found, MPI_LONG, 0, 0, window);
        MPI_Win_flush(0, window);
        won += found == expected;
        expected = found == expected ? raised : found;
    }
    MPI_Win_unlock_all(window);
    CHECK(settled(0) == ROUNDS * ranks);
}

static void an_exclusive_lock_guards_a_get_and_a_put(void) {
    clear();
    for (int round = 0; round < 5; round++) {
        long value;
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
        MPI_Get(&value, 1, MPI_LONG, 0, 0, 1, MPI_LONG, window);
        MPI_Win_flush(0, window);
        value++;
        MPI_Put(&value, 1, MPI_LONG, 0, 0, 1, MPI_LONG, window);
        MPI_Win_unlock(0, window);
    }
    CHECK(settled(0) == 5 * ranks);
}

static void a_dynamic_window_is_reached_by_address(void) {
    MPI_Win dynamic;
    MPI_Aint mine, theirs;
    char *attached = filled(5000, -1), *out = filled(5000, rank);
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &dynamic);
    MPI_Win_attach(dynamic, attached, 5000);
    MPI_Get_address(attached, &mine);
    MPI_Sendrecv(&mine, 1, MPI_AINT, previous, 0, &theirs, 1, MPI_AINT, next, 0, WORLD,
                 MPI_STATUS_IGNORE);
    MPI_Win_fence(0, dynamic);
    MPI_Put(out, 5000, MPI_BYTE, next, theirs, 5000, MPI_BYTE, dynamic);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, dynamic);
    CHECK(holds(attached, 5000, previous));
    MPI_Win_detach(dynamic, attached);
    MPI_Win_free(&dynamic);
    free(attached), free(out);
}

/* With these promises MPICH hands accumulates to the provider, not to its own active messages. */
static MPI_Info native_atomics(void) {
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "accumulate_ops", "same_op");
    MPI_Info_set(info, "accumulate_noncontig_dtype", "false");
    MPI_Info_set(info, "accumulate_max_bytes", "32768");
    MPI_Info_set(info, "disable_shm_accumulate", "true");
    return info;
}

int main(void) {
    start(MPI_THREAD_SINGLE);
    MPI_Info infos[] = {MPI_INFO_NULL, native_atomics()};
    memory = malloc(BYTES);
    for (int i = 0; i < COUNT(infos); i++) {
        MPI_Win_create(memory, BYTES, 1, infos[i], WORLD, &window);
        RUN(puts_and_gets_move_between_fences);
        RUN(a_strided_put_arrives_within_its_epoch);
        RUN(accumulates_from_all_ranks_add_up);
        RUN(fetch_and_add_gives_each_ticket_once);
        RUN(compare_and_swap_loses_no_increment);
        RUN(an_exclusive_lock_guards_a_get_and_a_put);
        MPI_Win_free(&window);
    }
    MPI_Info_free(&infos[1]);
    RUN(a_dynamic_window_is_reached_by_address);
    return finish();
}
