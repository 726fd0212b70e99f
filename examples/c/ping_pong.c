/* Two ranks pass a number back and forth, and the first says how long that took.
 *
 *     cc ping_pong.c $(pkg-config --cflags --libs prepost) -o ping_pong
 *     prepost run -n 2 -- ./ping_pong
 */
#define _POSIX_C_SOURCE 200809L
#include <prepost.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { TAG = 7, ROUNDS = 100000 };

/* A negative status is an error, and the library can say what caused it. */
static void check(prepost_status status) {
    if (status < 0) {
        fprintf(stderr, "%s: %s\n", prepost_status_name(status), prepost_error_message());
        exit(1);
    }
}

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

int main(void) {
    /* The launcher tells each rank the addresses of the others. */
    prepost_endpoint *endpoint;
    int rank, ranks;
    check(prepost_join(NULL, &endpoint));
    check(prepost_job(endpoint, &rank, &ranks));
    if (ranks != 2) {
        fprintf(stderr, "Run this with two ranks: prepost run -n 2 -- ./ping_pong\n");
        return 1;
    }
    prepost_peer other;
    check(prepost_peer_of(endpoint, 1 - rank, &other));

    long ball = 0;
    double began = seconds();
    for (int turn = rank; turn < 2 * ROUNDS + rank; turn++) {
        if (turn % 2 == 0) {
            ball++;
            check(prepost_send(endpoint, other, TAG, &ball, sizeof ball, PREPOST_FOREVER));
        } else {
            /* If the other rank dies, this fails. It does not hang. */
            check(prepost_recv(endpoint, other, TAG, &ball, sizeof ball, NULL, PREPOST_FOREVER));
        }
    }
    if (rank == 0) printf("%ld messages, %.0f ns each\n", ball, (seconds() - began) / ball * 1e9);

    /* Closing says whether everything that was sent has arrived. */
    check(prepost_close(endpoint, PREPOST_FOREVER));
    return 0;
}
