/* A ping-pong of puts, and then of gets, with latency and bandwidth by size.
 *
 *     cc put_get.c $(pkg-config --cflags --libs prepost) -o put_get
 *     prepost run -n 2 -- ./put_get
 */
#define _POSIX_C_SOURCE 200809L
#include <string.h>
#include <time.h>

#include "check.h"

enum { LARGEST = 4 << 20, KEY_TAG = 1, TURN_TAG = 2 };
static prepost_endpoint *endpoint;
static int rank;
/* The other rank's window, and our own. */
static prepost_place theirs = {.size = sizeof theirs};
static unsigned char window[LARGEST], local[LARGEST];

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

/* A one-sided operation tells its target nothing, so a message passes the turn. The target's
 * endpoint serves the operation while it waits for that message. */
static void give_turn(void) {
    check(prepost_send(endpoint, theirs.peer, TURN_TAG, NULL, 0, PREPOST_FOREVER));
}

static void await_turn(void) {
    check(prepost_recv(endpoint, theirs.peer, TURN_TAG, NULL, 0, NULL, PREPOST_FOREVER));
}

static void put(size_t len) { check(prepost_put(endpoint, &theirs, local, len, PREPOST_FOREVER)); }

static void get(size_t len) { check(prepost_get(endpoint, &theirs, local, len, PREPOST_FOREVER)); }

/* The seconds for one operation and the passing of the turn. */
static double ping_pong(void (*operation)(size_t), size_t len) {
    int rounds = len > 65536 ? 50 : 2000;
    double began = seconds();
    for (int round = 0; round < rounds; round++) {
        if (rank == 1) await_turn();
        operation(len);
        give_turn();
        if (rank == 0) await_turn();
    }
    return (seconds() - began) / (2 * rounds);
}

int main(void) {
    int ranks;
    check(prepost_join(NULL, &endpoint));
    check(prepost_job(endpoint, &rank, &ranks));
    if (ranks != 2) {
        fprintf(stderr, "Run this with two ranks: prepost run -n 2 -- ./put_get\n");
        return 1;
    }
    check(prepost_peer_of(endpoint, 1 - rank, &theirs.peer));

    /* Whoever has a region's key can reach it. */
    uint64_t key = PREPOST_RANDOM_KEY;
    check(prepost_register(endpoint, window, sizeof window, PREPOST_READ | PREPOST_WRITE, &key));
    check(prepost_send(endpoint, theirs.peer, KEY_TAG, &key, sizeof key, PREPOST_FOREVER));
    check(prepost_recv(endpoint, theirs.peer, KEY_TAG, &theirs.key, 8, NULL, PREPOST_FOREVER));

    if (rank == 0) printf("   bytes    put us  put GB/s    get us  get GB/s\n");
    unsigned char mark = 0;
    for (size_t len = 16; len <= LARGEST; len *= 4) {
        memset(local, ++mark, len);
        double put_time = ping_pong(put, len);
        memset(local, 0, len);
        double get_time = ping_pong(get, len);
        if (local[0] != mark || local[len - 1] != mark) {
            fprintf(stderr, "a get of %zu bytes did not bring back what was put\n", len);
            return 1;
        }
        if (rank == 0)
            printf("%8zu%10.2f%10.2f%10.2f%10.2f\n", len, put_time * 1e6, len / put_time / 1e9,
                   get_time * 1e6, len / get_time / 1e9);
    }
    check(prepost_deregister(endpoint, key, PREPOST_FOREVER));
    check(prepost_close(endpoint, PREPOST_FOREVER));
    return 0;
}
