/* Threads that start, wait for, test and cancel requests on one communicator, all at once. */
#include "check.h"
#include <pthread.h>

enum { THREADS = 4, ROUNDS = 150, EACH = 3, NEVER = 1000 };
static MPI_Request abandoned[THREADS];
static pthread_barrier_t posted;

static void complete(int way, int count, MPI_Request *requests) {
    int done = 0, which[2 * EACH];
    if (way == 0) MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; way == 1 && i < count; i++)
        MPI_Waitany(count, requests, which, MPI_STATUS_IGNORE);
    while (way == 2 && !done) MPI_Testall(count, requests, &done, MPI_STATUSES_IGNORE);
    while (way == 3 && done != MPI_UNDEFINED)
        MPI_Waitsome(count, requests, &done, which, MPI_STATUSES_IGNORE);
}

static void *exchange(void *argument) {
    int thread = (int)(long)argument, in[EACH], out[EACH], cancelled;
    MPI_Request requests[2 * EACH];
    MPI_Status status;
    MPI_Irecv(NULL, 0, MPI_INT, previous, NEVER, WORLD, &abandoned[thread]);
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < EACH; i++) {
            out[i] = (round * THREADS + thread) * EACH + i;
            MPI_Irecv(&in[i], 1, MPI_INT, previous, thread, WORLD, &requests[i]);
            (i ? MPI_Isend : MPI_Issend)(&out[i], 1, MPI_INT, next, thread, WORLD,
                                         &requests[EACH + i]);
        }
        complete((round + thread) % 4, 2 * EACH, requests);
        CHECK(!memcmp(in, out, sizeof in));
    }
    /* Half of the threads wait for a receive that another then cancels. */
    MPI_Request ours = abandoned[thread];
    pthread_barrier_wait(&posted);
    if (thread % 2) MPI_Cancel(&abandoned[thread - 1]), MPI_Cancel(&ours);
    MPI_Wait(&ours, &status);
    MPI_Test_cancelled(&status, &cancelled);
    CHECK(cancelled);
    return NULL;
}

static void every_way_to_wait_works_beside_the_others(void) {
    pthread_t threads[THREADS];
    pthread_barrier_init(&posted, NULL, THREADS);
    for (long i = 0; i < THREADS; i++) CHECK(!pthread_create(&threads[i], 0, exchange, (void *)i));
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
}

int main(void) {
    start(MPI_THREAD_MULTIPLE);
    RUN(every_way_to_wait_works_beside_the_others);
    return finish();
}
