/* Ranks and threads that contend for a window, of each kind. */
#include "rma.h"
#include <pthread.h>
#include <unistd.h>

enum { ROUNDS = 100, THREADS = 3, WIDE = 1100 };

static void clear(void) {
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, window);
    memset(memory, 0, BYTES);
    MPI_Win_unlock(rank, window);
    MPI_Barrier(WORLD);
}

static void on_threads(void *(*work)(void *)) {
    pthread_t threads[THREADS];
    for (long i = 0; i < THREADS; i++) CHECK(!pthread_create(&threads[i], NULL, work, (void *)i));
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
}

/* The first element is counted up singly, by swaps and with all the others. The naps make a target
 * come and go. */
static void *count_up(void *thread) {
    static const long double ONE = 1;
    long ones[WIDE], last = -1;
    for (int i = 0; i < WIDE; i++) ones[i] = 1;
    for (int round = 0; round < ROUNDS; round++) {
        long ticket = add(0, 0, 1), found = ticket, expected;
        CHECK(ticket > last);
        last = ticket;
        MPI_Accumulate(ones, WIDE, MPI_LONG, 0, first[0], WIDE, MPI_LONG, MPI_SUM, window);
        MPI_Accumulate(&ONE, 1, MPI_LONG_DOUBLE, 0, first[0] + sizeof ones, 1, MPI_LONG_DOUBLE,
                       MPI_SUM, window);
        do {
            long raised = (expected = found) + 1;
            MPI_Compare_and_swap(&raised, &expected, &found, MPI_LONG, 0, first[0], window);
            MPI_Win_flush(0, window);
        } while (found != expected);
        if (round % 10 == (long)thread) usleep(200);
    }
    return NULL;
}

static void check_count(long counters) {
    MPI_Barrier(WORLD);
    CHECK(get(0, 0) == 3 * ROUNDS * counters && get(0, 8 * (WIDE - 1)) == ROUNDS * counters);
    CHECK(rank != 0 || *(long double *)(memory + 8 * WIDE) == ROUNDS * counters);
}

static void accumulates_of_every_kind_lose_nothing(void) {
    clear();
    MPI_Win_lock_all(0, window);
    count_up(NULL);
    check_count(ranks);
    MPI_Win_unlock_all(window);
}

static void nor_do_those_of_threads(void) {
    clear();
    MPI_Win_lock_all(0, window);
    on_threads(count_up);
    check_count(ranks * THREADS);
    MPI_Win_unlock_all(window);
}

/* A writer changes two cells in turn, and a reader must never find them apart. */
static void write_and_read(int target) {
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, window);
        long raised = get(target, 0) + 1;
        put(target, 0, raised);
        MPI_Put(&raised, 1, MPI_LONG, target, first[target] + 8, 1, MPI_LONG, window);
        MPI_Win_unlock(target, window);
        MPI_Win_lock(MPI_LOCK_SHARED, target, 0, window);
        long second = get(target, 8);
        CHECK(second >= raised && get(target, 0) == second);
        MPI_Win_unlock(target, window);
    }
}

static void an_exclusive_lock_keeps_out_writers_and_readers(void) {
    clear();
    write_and_read(0);
    MPI_Barrier(WORLD);
    CHECK(rank != 0 || *(long *)memory == ROUNDS * ranks);
}

static void *lock_a_target_of_its_own(void *thread) {
    if ((long)thread < ranks) write_and_read((long)thread);
    return NULL;
}

static void threads_lock_different_targets_at_once(void) {
    clear();
    on_threads(lock_a_target_of_its_own);
    MPI_Barrier(WORLD);
    CHECK(rank >= THREADS || *(long *)memory == ROUNDS * ranks);
}

static void locking_all_waits_for_a_writer(void) {
    clear();
    if (rank == 0) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, window), put(1, 0, 1);
    MPI_Barrier(WORLD);
    if (rank == 0) {
        usleep(20000);
        put(1, 0, 2);
        MPI_Win_unlock(1, window);
    } else {
        MPI_Win_lock_all(0, window);
        CHECK(get(1, 0) == 2);
        MPI_Win_unlock_all(window);
    }
}

static void a_rank_that_watches_its_window_sees_a_put(void) {
    clear();
    for (long way = 1; way <= 2; way++) {
        if (rank % 2) {
            MPI_Win_lock(MPI_LOCK_EXCLUSIVE, partner, 0, window);
            put(partner, 0, way);
            MPI_Win_unlock(partner, window);
        }
        for (long seen = 0; rank % 2 == 0 && seen != way;) {
            MPI_Win_lock(way == 1 ? MPI_LOCK_SHARED : MPI_LOCK_EXCLUSIVE, rank, 0, window);
            seen = *(volatile long *)memory;
            MPI_Win_unlock(rank, window);
        }
        MPI_Barrier(WORLD);
    }
}

/* An origin that runs ahead must not write before its target has posted again. */
static void an_epoch_holds_exactly_its_own_puts(void) {
    MPI_Group origins = group_of(2, (int[]){previous, rank});
    MPI_Group targets = group_of(2, (int[]){next, rank});
    static long out[WIDE];
    long *in = (long *)memory;
    for (long round = 1; round <= ROUNDS; round++) {
        int count = round % 2 ? 1 : WIDE, promise = round % 7 ? 0 : MPI_MODE_NOCHECK;
        in[count - 1] = 0, out[count - 1] = round;
        MPI_Win_post(origins, promise, window);
        if (promise) MPI_Barrier(WORLD);
        MPI_Win_start(targets, promise, window);
        MPI_Put(out, count, MPI_LONG, next, first[next], count, MPI_LONG, window);
        MPI_Win_complete(window);
        out[count - 1] = -1;
        if (round % 3) MPI_Win_wait(window);
        for (int over = round % 3; !over;) MPI_Win_test(window, &over);
        if (round % ranks == rank) usleep(100);
        CHECK(in[count - 1] == round);
    }
    MPI_Group_free(&origins), MPI_Group_free(&targets);
}

/* More rounds than a byte can count. */
static void a_fence_waits_for_every_rank(void) {
    MPI_Win_fence(MPI_MODE_NOPRECEDE, window);
    for (long round = 1; round <= 300; round++) {
        long *cells = (long *)memory + round % 2 * ranks;
        for (int target = 0; target < ranks; target++)
            MPI_Put(&round, 1, MPI_LONG, target, first[target] + (char *)(cells + rank) - memory, 1,
                    MPI_LONG, window);
        MPI_Win_fence(round == 300 ? MPI_MODE_NOSUCCEED : 0, window);
        for (int origin = 0; origin < ranks; origin++) CHECK(cells[origin] == round);
    }
}

static void many_windows_are_open_at_once(void) {
    enum { WINDOWS = 8 };
    long cells[WINDOWS] = {0}, one = 1, before;
    MPI_Win windows[WINDOWS];
    for (int i = 0; i < WINDOWS; i++) {
        MPI_Win_create(&cells[i], sizeof *cells, 1, MPI_INFO_NULL, WORLD, &windows[i]);
        MPI_Win_lock_all(MPI_MODE_NOCHECK, windows[i]);
    }
    for (int i = 0; i < WINDOWS * ROUNDS; i++) {
        MPI_Fetch_and_op(&one, &before, MPI_LONG, next, 0, MPI_SUM, windows[i % WINDOWS]);
        MPI_Win_flush(next, windows[i % WINDOWS]);
        CHECK(before == i / WINDOWS);
    }
    for (int i = 0; i < WINDOWS; i++) MPI_Win_unlock_all(windows[i]), MPI_Win_free(&windows[i]);
}

int main(int argc, char **argv) {
    int threads = argc > 1 && !strcmp(argv[1], "threads");
    start(threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE);
    for (enum kind kind = 0; kind < KINDS; kind++) {
        open_window(kind);
        if (threads) {
            RUN(nor_do_those_of_threads);
            RUN(threads_lock_different_targets_at_once);
        } else {
            RUN(accumulates_of_every_kind_lose_nothing);
            RUN(an_exclusive_lock_keeps_out_writers_and_readers);
            RUN(locking_all_waits_for_a_writer);
            RUN(a_rank_that_watches_its_window_sees_a_put);
            RUN(an_epoch_holds_exactly_its_own_puts);
            RUN(a_fence_waits_for_every_rank);
        }
        close_window(kind);
    }
    RUN(many_windows_are_open_at_once);
    return finish();
}
