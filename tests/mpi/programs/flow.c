/* Flow control under MPI. Run it with PREPOST_BUDGET and PREPOST_POOL_LIMIT at 1MiB. */
#include "check.h"
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

enum { MIB = 1 << 20 };

static long peak_bytes(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss * 1024;
}

/* Stays in MPI, and so keeps draining the rails, but receives nothing. */
static void be_busy_elsewhere(void) {
    int found;
    for (int polls = 0; polls < 100; polls++, usleep(1000))
        for (int i = 0; i < 20; i++)
            MPI_Iprobe(MPI_ANY_SOURCE, 999, WORLD, &found, MPI_STATUS_IGNORE);
}

/* What a flood may add: our limits, the MPI's own, and 4 MiB for each second of overdraft. */
static long allowed_growth(double seconds) { return 12 * MIB + (long)(seconds * 4 * MIB); }

static void floods_from_all_ranks_arrive_in_bounded_memory(void) {
    enum { SIZE = 4000 };
    char message[SIZE] = {0};
    int each = 32 * MIB / SIZE / (ranks - 1), *seen = calloc(ranks, sizeof *seen);
    long before = peak_bytes();
    double began = MPI_Wtime();
    if (rank == 0) be_busy_elsewhere();
    long allowed = allowed_growth(MPI_Wtime() - began);
    for (int i = 0; i < (rank == 0 ? each * (ranks - 1) : each); i++) {
        MPI_Status status;
        if (rank == 0) {
            MPI_Recv(message, SIZE, MPI_BYTE, MPI_ANY_SOURCE, 0, WORLD, &status);
            CHECK(memcmp(message, &seen[status.MPI_SOURCE], sizeof i) == 0);
            seen[status.MPI_SOURCE]++;
        } else {
            MPI_Send(memcpy(message, &i, sizeof i), SIZE, MPI_BYTE, 0, 0, WORLD);
        }
    }
    CHECK(peak_bytes() - before < allowed);
    free(seen);
}

static void a_root_that_broadcasts_in_a_loop_waits_for_a_slow_rank(void) {
    int numbers[2000] = {0};
    long before = peak_bytes();
    double began = MPI_Wtime();
    if (rank == ranks - 1) be_busy_elsewhere();
    for (int i = 0; i < 3000; i++) {
        numbers[1999] = rank == 0 ? i : -1;
        MPI_Bcast(numbers, COUNT(numbers), MPI_INT, 0, WORLD);
        CHECK(numbers[1999] == i);
    }
    CHECK(peak_bytes() - before < allowed_growth(MPI_Wtime() - began));
}

static void open_sends_past_the_budget_stay_with_their_sender_and_match_in_any_order(void) {
    enum { MESSAGES = 150000, REVERSED = 2000, TAGS = 30000 };
    static MPI_Request sends[MESSAGES];
    static int numbers[MESSAGES];
    long before = peak_bytes();
    double began = MPI_Wtime();
    /* Only the last ones have tags of their own. */
    for (int i = 0; rank % 2 && i < MESSAGES; i++) {
        int tag = MESSAGES - i > REVERSED ? TAGS : MESSAGES - i;
        MPI_Isend(memcpy(numbers + i, &i, sizeof i), 1, MPI_INT, partner, tag, WORLD, &sends[i]);
    }
    if (rank % 2) MPI_Waitall(MESSAGES, sends, MPI_STATUSES_IGNORE);
    for (int i = 1, number; rank % 2 == 0 && i <= MESSAGES; i++) {
        int tag = i <= REVERSED ? i : MPI_ANY_TAG;
        if (i <= REVERSED && i % 2) MPI_Probe(MPI_ANY_SOURCE, tag, WORLD, MPI_STATUS_IGNORE);
        MPI_Recv(&number, 1, MPI_INT, partner, tag, WORLD, MPI_STATUS_IGNORE);
        CHECK(number == (i <= REVERSED ? MESSAGES - i : i - REVERSED - 1));
    }
    CHECK(rank % 2 || peak_bytes() - before < allowed_growth(MPI_Wtime() - began));
}

static void the_last_message_can_be_taken_first_from_a_full_budget(void) {
    enum { MESSAGES = 2000, SIZE = 1000 };
    static MPI_Request sends[MESSAGES];
    char *out = filled(MESSAGES * SIZE, 0), in[SIZE];
    for (int tag = 0; rank % 2 && tag < MESSAGES; tag++)
        MPI_Isend(out + tag * SIZE, SIZE, MPI_BYTE, partner, tag, WORLD, &sends[tag]);
    if (rank % 2) MPI_Waitall(MESSAGES, sends, MPI_STATUSES_IGNORE);
    for (int tag = MESSAGES - 1; rank % 2 == 0 && tag >= 0; tag--) {
        MPI_Recv(in, SIZE, MPI_BYTE, partner, tag, WORLD, MPI_STATUS_IGNORE);
        CHECK(memcmp(in, out + tag * SIZE, SIZE) == 0);
    }
    free(out);
}

/* MPI does not promise that this ends, but many programs count on it. */
static void send_all_then_receive(int messages, int size) {
    char *message = malloc(size);
    for (int i = 0; i < messages; i++) {
        fill(message, size, i);
        MPI_Send(message, size, MPI_BYTE, partner, 0, WORLD);
    }
    for (int i = 0; i < messages; i++) {
        MPI_Recv(message, size, MPI_BYTE, partner, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK(holds(message, size, i));
    }
    free(message);
}

static void both_sides_may_send_first_within_the_budget(void) { send_all_then_receive(100, 1000); }

static void the_overdraft_ends_a_deadlock_of_injects(void) { send_all_then_receive(4000, 200); }

static void the_overdraft_ends_a_deadlock_of_sends(void) { send_all_then_receive(1200, 1000); }

static void saturated_both_ways_every_protocol_keeps_its_place(void) {
    static const int sizes[] = {4, 200000, 64, 5000, 0, 70000, 1500, 300};
    enum { MESSAGES = 96, STRIDE = 200000 };
    static MPI_Request sends[MESSAGES];
    char *out = filled(STRIDE + MESSAGES, rank), *theirs = filled(STRIDE + MESSAGES, partner);
    char *in = malloc(STRIDE);
    for (int i = 0; i < MESSAGES; i++)
        MPI_Isend(out + i, sizes[i % COUNT(sizes)], MPI_BYTE, partner, 0, WORLD, &sends[i]);
    for (int i = 0; i < MESSAGES; i++) {
        MPI_Status status;
        MPI_Recv(in, STRIDE, MPI_BYTE, partner, MPI_ANY_TAG, WORLD, &status);
        CHECK(bytes_in(&status) == sizes[i % COUNT(sizes)]);
        CHECK(memcmp(in, theirs + i, bytes_in(&status)) == 0);
    }
    MPI_Waitall(MESSAGES, sends, MPI_STATUSES_IGNORE);
    free(out), free(theirs), free(in);
}

static void a_receiver_that_naps_still_gets_everything(void) {
    for (int i = 0; i < 5000; i++) {
        int value = i;
        if (rank % 2) MPI_Send(&value, 1, MPI_INT, partner, 0, WORLD);
        else MPI_Recv(&value, 1, MPI_INT, partner, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK(value == i);
        if (rank % 2 == 0 && i % 1000 == 3) usleep(10000);
    }
}

static void sizes_around_every_power_of_two_arrive_whole(void) {
    char *out = filled(MIB + 1, rank), *in = malloc(MIB + 1);
    for (int power = 1; power <= MIB; power *= 2)
        for (int size = power - 1; size <= power + 1; size++) {
            MPI_Status status;
            memset(in, 0, size);
            MPI_Sendrecv(out, size, MPI_BYTE, partner, 0, in, MIB + 1, MPI_BYTE, partner, 0, WORLD,
                         &status);
            CHECK(bytes_in(&status) == size && holds(in, size, partner));
        }
    free(out), free(in);
}

static void new_memory_at_an_old_address_sends_its_new_bytes(void) {
    char *in = malloc(MIB), *out = NULL;
    for (int round = 0; round < 3; round++) {
        int flags = MAP_PRIVATE | MAP_ANONYMOUS | (out ? MAP_FIXED : 0);
        out = mmap(out, MIB, PROT_READ | PROT_WRITE, flags, -1, 0);
        fill(out, MIB, rank + round);
        MPI_Sendrecv(out, MIB, MPI_BYTE, partner, 0, in, MIB, MPI_BYTE, partner, 0, WORLD,
                     MPI_STATUS_IGNORE);
        CHECK(holds(in, MIB, partner + round));
    }
    munmap(out, MIB);
    free(in);
}

static void a_send_whose_request_is_freed_arrives(void) {
    char *out = filled(MIB, rank), *in = malloc(MIB);
    MPI_Request send;
    MPI_Isend(out, MIB, MPI_BYTE, partner, 0, WORLD, &send);
    MPI_Request_free(&send);
    MPI_Recv(in, MIB, MPI_BYTE, partner, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK(holds(in, MIB, partner));
    MPI_Barrier(WORLD);
    free(out), free(in);
}

/* No barrier follows this one: the sender goes straight on to finalize. */
static void the_last_message_before_finalizing_arrives(void) {
    int value = rank;
    if (rank % 2) MPI_Send(&value, 1, MPI_INT, partner, 0, WORLD);
    else usleep(50000), MPI_Recv(&value, 1, MPI_INT, partner, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK(value == (rank | 1));
}

int main(void) {
    start(MPI_THREAD_SINGLE);
    RUN(floods_from_all_ranks_arrive_in_bounded_memory);
    RUN(a_root_that_broadcasts_in_a_loop_waits_for_a_slow_rank);
    RUN(open_sends_past_the_budget_stay_with_their_sender_and_match_in_any_order);
    RUN(the_last_message_can_be_taken_first_from_a_full_budget);
    RUN(both_sides_may_send_first_within_the_budget);
    RUN(the_overdraft_ends_a_deadlock_of_injects);
    RUN(the_overdraft_ends_a_deadlock_of_sends);
    RUN(saturated_both_ways_every_protocol_keeps_its_place);
    RUN(a_receiver_that_naps_still_gets_everything);
    RUN(sizes_around_every_power_of_two_arrive_whole);
    RUN(new_memory_at_an_old_address_sends_its_new_bytes);
    RUN(a_send_whose_request_is_freed_arrives);
    the_last_message_before_finalizing_arrives();
    return finish();
}
