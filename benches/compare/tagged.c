/* Latency, rate and bandwidth through the C interface: the same work as their namesakes in
 * mpi_pt2pt.c, with the same arguments and output. Run it under `prepost run -n 2`. */
#define _GNU_SOURCE
#include <sched.h>
#include <string.h>
#include <time.h>

#include "../../examples/c/check.h"

enum { WINDOW = 64, ROUNDS = 9, LARGEST = 256 << 20, DATA = 1, ACKNOWLEDGEMENT = 2, PACE = 3 };
static prepost_endpoint *endpoint;
static prepost_peer peer;
static int rank;
static char *outgoing, *incoming;
static double round_seconds = 0.01;

static void require(int ok, const char *what) {
    if (ok) return;
    fprintf(stderr, "wrong result: %s\n", what);
    exit(1);
}

static void ping_pong(int size) {
    if (rank == 0) check(prepost_send(endpoint, peer, DATA, outgoing, size, PREPOST_FOREVER));
    check(prepost_recv(endpoint, peer, DATA, incoming, size, NULL, PREPOST_FOREVER));
    if (rank == 1) check(prepost_send(endpoint, peer, DATA, outgoing, size, PREPOST_FOREVER));
}

static int window_for(int size) { return size > LARGEST / WINDOW ? LARGEST / size : WINDOW; }

static void window(int size) {
    static prepost_completion done[WINDOW] = {{.size = sizeof *done}};
    int open = 0;
    for (int i = window_for(size); i > 0; i--)
        open += check(rank ? prepost_start_recv(endpoint, peer, DATA, incoming, size, NULL, NULL)
                           : prepost_start_send(endpoint, peer, DATA, outgoing, size, NULL, NULL));
    for (int count; open > 0; open -= count) {
        count = check(prepost_wait_any(endpoint, done, WINDOW, PREPOST_FOREVER));
        for (int i = 0; i < count; i++) require(done[i].status == PREPOST_OK, done[i].message);
    }
    check(rank ? prepost_send(endpoint, peer, ACKNOWLEDGEMENT, NULL, 0, PREPOST_FOREVER)
               : prepost_recv(endpoint, peer, ACKNOWLEDGEMENT, NULL, 0, NULL, PREPOST_FOREVER));
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

/* Rank 0's clock counts, so that both ranks make the same number of steps. */
static double timed(void (*step)(int), int size, long steps) {
    double start = now();
    for (long i = 0; i < steps; i++) step(size);
    double seconds = now() - start;
    check(rank ? prepost_recv(endpoint, peer, PACE, &seconds, sizeof seconds, NULL, PREPOST_FOREVER)
               : prepost_send(endpoint, peer, PACE, &seconds, sizeof seconds, PREPOST_FOREVER));
    return seconds;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double seconds_per_step(void (*step)(int), int size) {
    for (int at = 0; at < size; at++) outgoing[at] = (char)(at % 251);
    memset(incoming, -1, size);
    long steps = 1;
    step(size);
    while (timed(step, size, steps) < round_seconds) steps *= 2;
    double samples[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) samples[round] = timed(step, size, steps);
    require(rank == 0 || !memcmp(incoming, outgoing, size), "the payload changed");
    qsort(samples, ROUNDS, sizeof *samples, ascending);
    return samples[ROUNDS / 2] / steps;
}

int main(int argc, char **argv) {
    check(prepost_join(NULL, &endpoint));
    check(prepost_job(endpoint, &rank, NULL));
    check(prepost_peer_of(endpoint, !rank, &peer));
    cpu_set_t core;
    CPU_ZERO(&core);
    CPU_SET(rank, &core);
    require(sched_setaffinity(0, sizeof core, &core) == 0, "cannot take a core");
    outgoing = aligned_alloc(4096, LARGEST);
    incoming = aligned_alloc(4096, LARGEST);
    for (int i = 1, n; i < argc; i++) {
        char test[16];
        if (sscanf(argv[i], "--round=%lf", &round_seconds) == 1) continue;
        require(sscanf(argv[i], "%15[a-z]_%9d", test, &n) == 2 && n >= 0 && n <= LARGEST, argv[i]);
        double value;
        if (!strcmp(test, "latency")) value = seconds_per_step(ping_pong, n) / 2 * 1e9;
        else if (!strcmp(test, "rate")) value = window_for(n) / seconds_per_step(window, n) / 1e6;
        else value = (double)window_for(n) * n / seconds_per_step(window, n) / 1e9;
        if (rank == 0) printf("%s %.6g \n", argv[i], value);
    }
    return check(prepost_close(endpoint, PREPOST_FOREVER));
}
