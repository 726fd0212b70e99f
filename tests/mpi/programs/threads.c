/* MPI_THREAD_MULTIPLE: several threads of each rank send, probe and reduce at once. */
#include "check.h"
#include <pthread.h>

enum { THREADS = 3, ROUNDS = 12, LARGEST = 100000 };
static const int SIZES[] = {8, 3000, LARGEST};
static MPI_Comm own[THREADS];

static void *exchange(void *argument) {
    int thread = (int)(long)argument, sum;
    char *out = malloc(LARGEST), *in = malloc(LARGEST);
    for (int round = 0; round < ROUNDS; round++) {
        int size = SIZES[round % COUNT(SIZES)];
        MPI_Request send;
        MPI_Message message;
        MPI_Status status;
        fill(out, size, rank + thread + round);
        MPI_Isend(out, size, MPI_BYTE, next, thread, WORLD, &send);
        if (round % 2) {
            MPI_Mprobe(previous, thread, WORLD, &message, &status);
            MPI_Mrecv(in, LARGEST, MPI_BYTE, &message, &status);
        } else {
            MPI_Recv(in, LARGEST, MPI_BYTE, previous, thread, WORLD, &status);
        }
        MPI_Wait(&send, MPI_STATUS_IGNORE);
        CHECK(bytes_in(&status) == size && holds(in, size, previous + thread + round));
    }
    MPI_Allreduce(&thread, &sum, 1, MPI_INT, MPI_SUM, own[thread]);
    CHECK(sum == thread * ranks);
    free(out), free(in);
    return NULL;
}

static void each_thread_gets_its_own_messages(void) {
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) MPI_Comm_dup(WORLD, &own[i]);
    for (long i = 0; i < THREADS; i++) CHECK(!pthread_create(&threads[i], 0, exchange, (void *)i));
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    for (int i = 0; i < THREADS; i++) MPI_Comm_free(&own[i]);
}

int main(void) {
    start(MPI_THREAD_MULTIPLE);
    RUN(each_thread_gets_its_own_messages);
    return finish();
}
