/* What must go on while a rank waits, computes or has gone. The argument names the case.
 * A rank that "computes" stays out of MPI until its partner has made a file in the directory that
 * is the second argument, so that a case shows an order of events, whatever the machine's speed. */
#define _GNU_SOURCE
#include "check.h"
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

enum { LONG = 8 << 20 };
static int directory;

static void announce(const char *event) {
    CHECK(close(openat(directory, event, O_CREAT | O_WRONLY, 0600)) == 0);
}

static void compute_until(const char *event) {
    for (int naps = 0; faccessat(directory, event, F_OK, 0); naps++, usleep(1000))
        CHECK(naps < 30000);
}

static void send_and_compute(int size) {
    char *bytes = filled(size, rank);
    MPI_Request send;
    if (rank == 0) {
        MPI_Isend(bytes, size, MPI_BYTE, partner, 0, WORLD, &send);
        compute_until("received");
        MPI_Wait(&send, MPI_STATUS_IGNORE);
    } else {
        MPI_Recv(bytes, size, MPI_BYTE, MPI_ANY_SOURCE, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK(holds(bytes, size, partner));
        announce("received");
    }
    free(bytes);
}

static void the_first_send_to_a_peer_arrives_while_its_sender_computes(void) {
    send_and_compute(1000);
}

static void the_first_short_send_to_a_peer_arrives_while_its_sender_computes(void) {
    send_and_compute(8);
}

static void a_long_send_arrives_while_its_sender_computes(void) {
    MPI_Barrier(WORLD);
    send_and_compute(LONG);
}

static void a_short_send_ends_while_its_receiver_computes(void) {
    char *bytes = filled(1000, rank);
    MPI_Barrier(WORLD);
    if (rank == 0) {
        MPI_Recv(NULL, 0, MPI_BYTE, partner, 0, WORLD, MPI_STATUS_IGNORE);
        compute_until("away");
        MPI_Send(bytes, 1000, MPI_BYTE, partner, 0, WORLD);
        announce("sent");
    } else {
        MPI_Send(NULL, 0, MPI_BYTE, partner, 0, WORLD);
        announce("away");
        compute_until("sent");
        MPI_Recv(bytes, 1000, MPI_BYTE, partner, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK(holds(bytes, 1000, partner));
    }
    free(bytes);
}

static void a_window_is_served_while_its_rank_blocks_in_a_send(void) {
    char *bytes = filled(LONG, rank);
    int cell = 0;
    MPI_Win window;
    MPI_Win_create(&cell, sizeof cell, 1, MPI_INFO_NULL, WORLD, &window);
    for (int round = 1; round <= 2; round++) {
        MPI_Barrier(WORLD);
        if (rank == 0) {
            MPI_Probe(partner, 0, WORLD, MPI_STATUS_IGNORE);
            MPI_Win_lock(MPI_LOCK_EXCLUSIVE, partner, 0, window);
            MPI_Put(&round, 1, MPI_INT, partner, 0, 1, MPI_INT, window);
            MPI_Win_unlock(partner, window);
            MPI_Recv(bytes, LONG, MPI_BYTE, partner, 0, WORLD, MPI_STATUS_IGNORE);
        } else if (round == 1) {
            MPI_Send(bytes, LONG, MPI_BYTE, partner, 0, WORLD);
        } else {
            MPI_Ssend(bytes, 1, MPI_BYTE, partner, 0, WORLD);
        }
    }
    MPI_Win_free(&window);
    CHECK(cell == 2 * rank);
    free(bytes);
}

static void a_collective_goes_on_while_its_rank_blocks_in_a_send(void) {
    char *bytes = filled(LONG, rank);
    MPI_Request making;
    MPI_Comm copy;
    MPI_Comm_idup(WORLD, &copy, &making);
    if (rank == 1) MPI_Send(bytes, LONG, MPI_BYTE, partner, 0, WORLD);
    MPI_Wait(&making, MPI_STATUS_IGNORE);
    if (rank == 0) MPI_Recv(bytes, LONG, MPI_BYTE, partner, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Comm_free(&copy);
    free(bytes);
}

static void *wait_for_the_end(void *unused) {
    MPI_Recv(NULL, 0, MPI_BYTE, partner, 1, WORLD, MPI_STATUS_IGNORE);
    return unused;
}

static double seconds_run(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static long switches(void) {
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nvcsw + usage.ru_nivcsw;
}

/* A thread may poll for long while its partner is off its core, but gives way to the other thread
 * as it does. So it runs for microseconds at a stretch, however busy the machine, unless it spins
 * away a time slice for want of the other. */
static void a_thread_that_waits_does_not_hold_up_another_on_its_core(void) {
    enum { ROUNDS = 200 };
    pthread_t waiter;
    cpu_set_t core;
    int spun = 0;
    CPU_ZERO(&core);
    CPU_SET(sched_getcpu(), &core);
    CHECK(!sched_setaffinity(0, sizeof core, &core));
    CHECK(!pthread_create(&waiter, NULL, wait_for_the_end, NULL));
    for (int round = 0; round < ROUNDS; round++) {
        double before = seconds_run();
        long switched = switches();
        if (rank == 0) MPI_Send(NULL, 0, MPI_BYTE, partner, 0, WORLD);
        MPI_Recv(NULL, 0, MPI_BYTE, partner, 0, WORLD, MPI_STATUS_IGNORE);
        if (rank == 1) MPI_Send(NULL, 0, MPI_BYTE, partner, 0, WORLD);
        spun += (seconds_run() - before) / (1 + switches() - switched) > 100e-6;
    }
    CHECK(spun < ROUNDS / 4);
    MPI_Send(NULL, 0, MPI_BYTE, partner, 1, WORLD);
    CHECK(!pthread_join(waiter, NULL));
}

/* Rank 1 cannot say when its endpoint has closed, since its MPI_Finalize may wait for rank 0. */
static void listen_to_a_rank_that_finalizes(void) {
    MPI_Request receives[2];
    MPI_Status status;
    int found, values[2];
    if (rank == 1) return announce("finalizing");
    compute_until("finalizing");
    for (int i = 0; i < 2; i++) {
        MPI_Irecv(&values[i], 1, MPI_INT, partner, 0, WORLD, &receives[i]);
        for (int naps = 0; naps < 250; naps++, usleep(1000)) {
            MPI_Iprobe(partner, 0, WORLD, &found, MPI_STATUS_IGNORE);
            CHECK(!found);
            MPI_Test(&receives[i], &found, MPI_STATUS_IGNORE);
            CHECK(!found);
        }
    }
    for (int i = 0; i < 2; i++) {
        MPI_Cancel(&receives[i]);
        MPI_Wait(&receives[i], &status);
        MPI_Test_cancelled(&status, &found);
        CHECK(found);
    }
}

static void a_rank_that_has_finalized_just_sends_nothing(void) {
    MPI_Barrier(WORLD);
    listen_to_a_rank_that_finalizes();
}

static void nor_does_one_that_was_never_reached(void) {
    if (rank == 0) usleep(300000);
    listen_to_a_rank_that_finalizes();
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*run)(void);
    } cases[] = {
        {"first", the_first_send_to_a_peer_arrives_while_its_sender_computes},
        {"first-short", the_first_short_send_to_a_peer_arrives_while_its_sender_computes},
        {"long", a_long_send_arrives_while_its_sender_computes},
        {"short", a_short_send_ends_while_its_receiver_computes},
        {"window", a_window_is_served_while_its_rank_blocks_in_a_send},
        {"collective", a_collective_goes_on_while_its_rank_blocks_in_a_send},
        {"threads", a_thread_that_waits_does_not_hold_up_another_on_its_core},
        {"finalized", a_rank_that_has_finalized_just_sends_nothing},
        {"finalized-unreached", nor_does_one_that_was_never_reached},
    };
    start(argc == 3 && !strcmp(argv[1], "threads") ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE);
    CHECK(argc == 3 && ranks == 2 && (directory = open(argv[2], O_DIRECTORY)) >= 0);
    int chosen = 0;
    while (strcmp(cases[chosen].name, argv[1])) CHECK(++chosen < COUNT(cases));
    cases[chosen].run();
    return finish();
}
