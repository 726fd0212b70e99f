/* The C cases of scripts/instructions: c WAY. They do the work of their namesakes in
 * src/main.rs, between two endpoints that take turns in one thread. */
#include <string.h>

#include "../../examples/c/check.h"

enum { BURST = 64, WARM_UP = 8, SAMPLES = 41, SIZE = 8, DATA = 1, ACKNOWLEDGEMENT = 2 };
enum { SENDER, RECEIVER, NOBODY };
static const char PAYLOAD[] = "8 bytes!";
static prepost_endpoint *ends[2];
static prepost_peer peers[2];
static char buffers[BURST][SIZE];
static prepost_completion done[BURST] = {{.size = sizeof *done}};
static int counting = NOBODY, next;

__attribute__((noipa)) void counted(void (*work)(void)) {
    work();
    /* Callgrind would not see this function end if it ended in a jump. */
    __asm__ volatile("");
}

__attribute__((noipa)) void sample_ends(const char *way, const char *name) {
    printf("c/%s/%s/%s %d\n", way, name, counting == SENDER ? "sender" : "receiver", BURST);
}

static void turn(int side, void (*work)(void)) {
    if (side == counting) counted(work);
    else work();
}

static inline void send_from(int side, int tag, const void *data, size_t len) {
    check(prepost_send(ends[side], peers[side], tag, data, len, PREPOST_FOREVER));
}

static inline void receive_at(int side, int tag, void *data, size_t len) {
    check(prepost_recv(ends[side], peers[side], tag, data, len, NULL, PREPOST_FOREVER));
}

static void send_one(void) { send_from(SENDER, DATA, PAYLOAD, SIZE); }

static void receive_one(void) { receive_at(RECEIVER, DATA, buffers[next], SIZE); }

static void blocking(void) {
    for (next = 0; next < BURST; next++) {
        turn(SENDER, send_one);
        turn(RECEIVER, receive_one);
        send_from(RECEIVER, DATA, buffers[next], SIZE);
        receive_at(SENDER, DATA, buffers[next], SIZE);
    }
}

static int take(int side, int64_t timeout) {
    int count = check(prepost_wait_any(ends[side], done, BURST, timeout));
    for (int i = 0; i < count; i++) check(done[i].status);
    return count;
}

static inline void post_receives_at(int side) {
    prepost_endpoint *endpoint = ends[side];
    prepost_peer peer = peers[side];
    for (int i = 0; i < BURST; i++)
        check(prepost_start_recv(endpoint, peer, DATA, buffers[i], SIZE, NULL, NULL));
}

static inline int start_sends_from(int side) {
    prepost_endpoint *endpoint = ends[side];
    prepost_peer peer = peers[side];
    int open = 0;
    for (int i = 0; i < BURST; i++)
        open += check(prepost_start_send(endpoint, peer, DATA, PAYLOAD, SIZE, NULL, NULL));
    return open;
}

static void post_receives(void) { post_receives_at(RECEIVER); }

static void send_burst(void) {
    for (int open = start_sends_from(SENDER); open > 0;) open -= take(SENDER, PREPOST_FOREVER);
}

static void acknowledge_burst(void) {
    for (int open = BURST; open > 0;) open -= take(RECEIVER, PREPOST_FOREVER);
    send_from(RECEIVER, ACKNOWLEDGEMENT, NULL, 0);
}

static void await_acknowledgement(void) { receive_at(SENDER, ACKNOWLEDGEMENT, NULL, 0); }

static void nonblocking(void) {
    turn(RECEIVER, post_receives);
    turn(SENDER, send_burst);
    turn(RECEIVER, acknowledge_burst);
    turn(SENDER, await_acknowledgement);
}

static void measure(const char *way, const char *name, void (*burst)(void)) {
    for (int side = SENDER; side <= RECEIVER; side++) {
        for (int sample = -WARM_UP; sample < SAMPLES; sample++) {
            memset(buffers, 0, sizeof buffers);
            counting = sample < 0 ? NOBODY : side;
            burst();
            for (int i = 0; i < BURST; i++)
                if (memcmp(buffers[i], PAYLOAD, SIZE)) exit(1);
            if (sample >= 0) sample_ends(way, name);
        }
    }
}

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    for (int side = 0; side < 2; side++) check(prepost_open(NULL, &ends[side]));
    for (int side = 0; side < 2; side++) {
        prepost_address address;
        check(prepost_own_address(ends[!side], &address));
        check(prepost_insert(ends[side], &address, &peers[side]));
    }
    /* Traffic in both directions earns the rings and widens the windows. */
    for (int round = 0; round < 16; round++) {
        int open = 0;
        for (int burst = 0; burst < 4; burst++) {
            post_receives_at(round % 2);
            open += BURST + start_sends_from(!(round % 2));
        }
        while (open > 0) open -= take(SENDER, 0) + take(RECEIVER, 0);
    }
    measure(argv[1], "blocking", blocking);
    measure(argv[1], "nonblocking", nonblocking);
    return 0;
}
