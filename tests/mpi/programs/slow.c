/* Correct jobs in which most ranks wait for long. The first argument names one, and it dawdles
 * until the file that the second names exists. */
#include "check.h"
#include <pthread.h>
#include <unistd.h>

#define NO_STATUS MPI_STATUS_IGNORE

static int value, sum;
static const char *release;

static int dawdles(void) { return access(release, F_OK); }

static void dawdle(void) {
    while (dawdles()) usleep(50000);
}

static void send_to(int to, int tag) { MPI_Send(&value, 1, MPI_INT, to, tag, WORLD); }
static void receive(int from, int tag) { MPI_Recv(&sum, 1, MPI_INT, from, tag, WORLD, NO_STATUS); }

static void one_computes(void) {
    while (rank == 3 && dawdles()) value++;
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, WORLD);
}

static void root_waits_for_input(void) {
    const char *typist = "until [ -e \"$RELEASE\" ]; do sleep 0.1; done; echo 7";
    FILE *input = rank == 0 ? popen(typist, "r") : NULL;
    CHECK(!input || fscanf(input, "%d", &value) == 1);
    MPI_Bcast(&value, 1, MPI_INT, 0, WORLD);
    CHECK(value == 7);
}

/* The receiver holds a message that looks like a mistake in a tag. */
static void later_tag_first(void) {
    if (rank == 0) send_to(1, 7), dawdle(), send_to(1, 8);
    if (rank == 1) receive(0, 8), receive(0, 7);
}

static void slow_token(void) {
    while (!value) {
        if (rank > 0) receive(previous, 1);
        value = rank > 0 ? sum : !dawdles();
        usleep(600000);
        send_to(next, 1);
        if (rank == 0) receive(previous, 1);
    }
}

/* All ranks poll, and none is sent anything, until one loses patience. */
static void test_until_a_deadline(void) {
    MPI_Request request;
    int done = 0;
    MPI_Irecv(&sum, 1, MPI_INT, previous, 1, WORLD, &request);
    while (rank == 0 && dawdles()) MPI_Test(&request, &done, NO_STATUS);
    if (rank == 0) send_to(next, 1);
    MPI_Wait(&request, NO_STATUS);
    if (rank != 0) send_to(next, 1);
}

static void iprobe_until_a_deadline(void) {
    int found;
    if (rank == 0) send_to(1, 7);
    while (rank == 1 && dawdles()) MPI_Iprobe(0, 8, WORLD, &found, NO_STATUS);
    if (rank == 1) receive(0, 7);
}

static void one_slow_worker(void) {
    if (rank == 2) dawdle();
    if (rank > 0) send_to(0, 1), receive(0, 2);
    for (int i = 1; rank == 0 && i < ranks; i++) receive(MPI_ANY_SOURCE, 1);
    for (int i = 1; rank == 0 && i < ranks; i++) send_to(i, 2);
}

/* One of the two requests is in a circle, which the other breaks. */
static void waitany_with_a_way_out(void) {
    MPI_Request requests[2];
    int index;
    if (rank == 2) dawdle(), send_to(0, 1);
    if (rank == 1) receive(0, 1), send_to(0, 1);
    if (rank != 0) return;
    MPI_Irecv(&value, 1, MPI_INT, 1, 1, WORLD, &requests[0]);
    MPI_Irecv(&sum, 1, MPI_INT, 2, 1, WORLD, &requests[1]);
    MPI_Waitany(2, requests, &index, NO_STATUS);
    MPI_Send(&index, 1, MPI_INT, 1, 1, WORLD);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
}

static void lock_held_for_long(void) {
    MPI_Win win;
    MPI_Win_create(&value, sizeof value, 1, MPI_INFO_NULL, WORLD, &win);
    if (rank == 1) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win), MPI_Win_flush(0, win);
    MPI_Barrier(WORLD);
    if (rank == 1) dawdle();
    if (rank != 1) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
    MPI_Win_unlock(0, win);
    MPI_Win_free(&win);
}

static void two_talk_on(void) {
    for (; rank < 2 && !value; usleep(300000)) {
        if (rank == 0) value = !dawdles(), send_to(1, 1), receive(1, 1);
        if (rank == 1) receive(0, 1), value = sum, send_to(0, 1);
    }
    MPI_Barrier(WORLD);
}

static void slow_receiver_of_a_flood(void) {
    static char bytes[4000];
    if (rank == 1) dawdle();
    for (int i = 0; i < 20000; i++) {
        if (rank == 0) MPI_Send(bytes, sizeof bytes, MPI_BYTE, 1, 1, WORLD);
        if (rank == 1) MPI_Recv(bytes, sizeof bytes, MPI_BYTE, 0, 1, WORLD, NO_STATUS);
    }
}

static void *send_late(void *unused) {
    dawdle();
    send_to(next, 1);
    return unused;
}

/* The main threads wait in a circle. */
static void another_thread_sends(void) {
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, send_late, NULL));
    receive(previous, 1);
    pthread_join(thread, NULL);
}

#define CASE(name)                                                                                 \
    if (!strcmp(argv[1], #name)) name(), ran++

int main(int argc, char **argv) {
    int ran = 0;
    start(strstr(argv[1], "thread") ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE);
    CHECK(argc == 3);
    setenv("RELEASE", release = argv[2], 1);
    MPI_Barrier(WORLD);
    CASE(one_computes);
    CASE(root_waits_for_input);
    CASE(later_tag_first);
    CASE(slow_token);
    CASE(test_until_a_deadline);
    CASE(iprobe_until_a_deadline);
    CASE(one_slow_worker);
    CASE(waitany_with_a_way_out);
    CASE(lock_held_for_long);
    CASE(two_talk_on);
    CASE(slow_receiver_of_a_flood);
    CASE(another_thread_sends);
    CHECK(ran == 1);
    return finish();
}
