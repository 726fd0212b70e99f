/* What a window needs of its other rank, and what it leaves behind. The argument names the case. */
#include "rma.h"
#include <dirent.h>
#include <signal.h>
#include <unistd.h>

/* Rank 1 stays out of MPI until rank 0 has done all, and has said so through the window. */
static void a_target_that_computes_is_not_waited_for(enum kind kind) {
    MPI_Group other = group_of(1, &partner);
    open_window(kind);
    if (rank == 1) MPI_Win_post(other, 0, window);
    MPI_Barrier(WORLD);
    if (rank == 1) {
        for (int naps = 0; *(volatile long *)memory != 1; naps++, usleep(1000)) CHECK(naps < 30000);
        MPI_Win_wait(window);
    } else {
        usleep(10000);
        MPI_Win_start(other, 0, window);
        MPI_Put(&(long){5}, 1, MPI_LONG, 1, first[1] + 8, 1, MPI_LONG, window);
        MPI_Win_complete(window);
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, window);
        CHECK(add(1, 8, 2) == 5 && get(1, 8) == 7);
        for (int length = 1; length < BYTES; length *= 30) {
            char *out = filled(length, length), *in = filled(length, -1);
            MPI_Put(out, length, MPI_BYTE, 1, first[1] + 16, length, MPI_BYTE, window);
            MPI_Win_flush(1, window);
            MPI_Get(in, length, MPI_BYTE, 1, first[1] + 16, length, MPI_BYTE, window);
            MPI_Win_flush(1, window);
            CHECK(holds(in, length, length));
            free(out), free(in);
        }
        MPI_Win_unlock(1, window);
        MPI_Win_lock_all(0, window);
        put(1, 0, 1);
        MPI_Win_unlock_all(window);
    }
    close_window(kind);
    MPI_Group_free(&other);
}

/* Rank 0 lets rank 1 out of each call only once it has used rank 1's window. Then they change
 * places: a message must move while its sender only watches a window, and an accumulate that
 * nobody flushes while its origin waits for a message. */
static void windows_and_messages_move_in_any_call(enum kind kind) {
    static char bytes[8 << 20];
    MPI_Request request;
    MPI_Win other;
    open_window(kind);
    MPI_Win_create(NULL, 0, 1, MPI_INFO_NULL, WORLD, &other);
    for (long call = 0; call < 7; call++) {
        MPI_Barrier(WORLD);
        if (rank == 0) {
            usleep(2000);
            MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, window);
            CHECK(add(1, 0, 1) == call);
            MPI_Win_unlock(1, window);
        }
        if (call < 2 && rank == 0)
            MPI_Recv(bytes, sizeof bytes, MPI_BYTE, 1, 0, WORLD, MPI_STATUS_IGNORE);
        if (call == 0 && rank == 1) MPI_Send(bytes, sizeof bytes, MPI_BYTE, 0, 0, WORLD);
        if (call == 1 && rank == 1) MPI_Ssend(bytes, 1, MPI_BYTE, 0, 0, WORLD);
        if ((call == 2 || call == 3) && rank == 0) MPI_Send(bytes, 1, MPI_BYTE, 1, 0, WORLD);
        if (call == 2 && rank == 1) MPI_Probe(0, 0, WORLD, MPI_STATUS_IGNORE);
        if ((call == 2 || call == 3) && rank == 1)
            MPI_Recv(bytes, 1, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
        if (call == 4) MPI_Ibarrier(WORLD, &request), MPI_Wait(&request, MPI_STATUS_IGNORE);
        if (call == 5) MPI_Win_fence(0, other);
        if (call == 6) MPI_Win_free(&other);
    }
    MPI_Win_lock_all(0, window);
    MPI_Ibcast(bytes, sizeof bytes, MPI_BYTE, 1, WORLD, &request);
    while (rank == 1 && add(1, 8, 0) == 0) continue;
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    static const long ONE = 1;
    if (rank == 0) MPI_Accumulate(&ONE, 1, MPI_LONG, 1, first[1] + 8, 1, MPI_LONG, MPI_SUM, window);
    MPI_Barrier(WORLD);
    MPI_Win_unlock_all(window);
    close_window(kind);
}

static long resident_kib(void) {
    long pages;
    FILE *file = fopen("/proc/self/statm", "r");
    CHECK(fscanf(file, "%*d %ld", &pages) == 1 && !fclose(file));
    return pages * (sysconf(_SC_PAGESIZE) >> 10);
}

static int descriptors(void) {
    int count = 0;
    DIR *directory = opendir("/proc/self/fd");
    while (readdir(directory)) count++;
    closedir(directory);
    return count;
}

static void use_a_small_window(enum kind kind) {
    long cell, *base = &cell, value = 1;
    if (kind == ALLOCATED) MPI_Win_allocate(8, 1, MPI_INFO_NULL, WORLD, &base, &window);
    else MPI_Win_create(base, 8, 1, MPI_INFO_NULL, WORLD, &window);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, partner, 0, window);
    MPI_Put(&value, 1, MPI_LONG, partner, 0, 1, MPI_LONG, window);
    MPI_Win_unlock(partner, window);
    MPI_Win_free(&window);
}

/* The pages of the rings between the ranks count once they are touched. That stops, and a leak
 * would not. */
static void windows_that_are_freed_leave_nothing(enum kind kind) {
    for (int round = 0, grew = kind != DYNAMIC; grew; round++) {
        long kib = resident_kib(), files = descriptors();
        CHECK(round < 10);
        for (int i = 0; i < 2000; i++) use_a_small_window(kind);
        grew = resident_kib() - kib > 512 || descriptors() > files;
        MPI_Allreduce(MPI_IN_PLACE, &grew, 1, MPI_INT, MPI_LOR, WORLD);
    }
}

static void a_flood_of_operations_takes_bounded_memory(enum kind kind) {
    if (kind != CREATED) return;
    open_window(kind);
    long kib = resident_kib(), one = 1, count = 500000;
    MPI_Win_fence(0, window);
    if (rank == 1) usleep(200000);
    for (int i = 0; rank == 0 && i < count; i++)
        MPI_Accumulate(&one, 1, MPI_LONG, 1, 0, 1, MPI_LONG, MPI_SUM, window);
    CHECK(resident_kib() - kib < 16 << 10);
    MPI_Win_fence(0, window);
    CHECK(*(long *)memory == rank * count);
    close_window(kind);
}

static void a_window_may_be_left_to_finalize(enum kind kind) {
    open_window(kind);
    MPI_Win_lock_all(0, window);
    CHECK(add(partner, 0, 1) == 0);
}

/* Rank 1 dies, and the call of rank 0 that `how` names must fail. */
static int outlive(const char *how) {
    MPI_Group other = group_of(1, &partner);
    int code = MPI_SUCCESS, over = 0;
    long value;
    open_window(CREATED);
    MPI_Win_set_errhandler(window, MPI_ERRORS_RETURN);
    int sharing = strcmp(how, "shared") ? MPI_LOCK_EXCLUSIVE : MPI_LOCK_SHARED;
    if (rank == 1) MPI_Win_lock(sharing, 0, 0, window);
    MPI_Barrier(WORLD);
    if (rank == 1) usleep(50000), raise(SIGKILL);

    if (!strcmp(how, "lock") || !strcmp(how, "shared"))
        code = MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
    if (!strcmp(how, "fence")) code = MPI_Win_fence(0, window);
    if (!strcmp(how, "test")) MPI_Win_post(other, 0, window);
    while (!strcmp(how, "test") && !code && !over) code = MPI_Win_test(window, &over);
    if (!strcmp(how, "get")) MPI_Win_lock_all(MPI_MODE_NOCHECK, window);
    while (!strcmp(how, "get") && !code)
        code = MPI_Get(&value, 1, MPI_LONG, 1, 0, 1, MPI_LONG, window) | MPI_Win_flush(1, window);
    puts(code ? "failed" : "succeeded"), fflush(stdout);
    return MPI_Abort(WORLD, 1);
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*run)(enum kind);
    } cases[] = {
        {"computing", a_target_that_computes_is_not_waited_for},
        {"blocked", windows_and_messages_move_in_any_call},
        {"many", windows_that_are_freed_leave_nothing},
        {"flood", a_flood_of_operations_takes_bounded_memory},
        {"left", a_window_may_be_left_to_finalize},
    };
    start(MPI_THREAD_SINGLE);
    CHECK(argc > 1 && ranks == 2);
    if (!strcmp(argv[1], "lost")) return outlive(argv[2]);
    for (int argument = 1; argument < argc; argument++) {
        int chosen = 0;
        while (strcmp(cases[chosen].name, argv[argument])) CHECK(++chosen < COUNT(cases));
        for (enum kind kind = 0; kind < KINDS; kind++) cases[chosen].run(kind);
    }
    return finish();
}
