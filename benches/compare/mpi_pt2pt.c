/* Two-rank point-to-point figures from any MPI, so that every stack is measured on the same work
 * as `prepost perf`. Figures: match_DEPTH, and latency, rate, bandwidth, flood, touch, cold, duplex
 * and mixed, each with _BYTES. Only an MPI has sender_SENDS and receiver_SENDS. */
#include <sys/resource.h>
#include <unistd.h>

#include "timing.h"

enum { WINDOW = 64, DEPTH = 10000, PERIOD = 251 };
static int peer;
static MPI_Request requests[DEPTH];

static void ping_pong(int size) {
    if (rank == 0) MPI_Send(outgoing, size, MPI_BYTE, peer, 0, MPI_COMM_WORLD);
    MPI_Recv(incoming, size, MPI_BYTE, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (rank == 1) MPI_Send(outgoing, size, MPI_BYTE, peer, 0, MPI_COMM_WORLD);
}

/* A ping-pong in which each message is newly written, and read after it arrives. */
static void touch(int size) {
    static unsigned char turn;
    for (int sender = 0; sender < 2; sender++) {
        turn++;
        if (rank == sender) {
            memset(outgoing, turn, size);
            MPI_Send(outgoing, size, MPI_BYTE, peer, 0, MPI_COMM_WORLD);
        } else {
            MPI_Recv(incoming, size, MPI_BYTE, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            require(all_are(incoming, size, turn), "a message held stale bytes");
        }
    }
}

/* How many messages are in flight. Above 4 MiB it is fewer, to keep a step short. */
static int window_for(int size) { return size > LARGEST / WINDOW ? LARGEST / size : WINDOW; }

static inline void post(int index, long offset, int size) {
    if (rank == 0)
        MPI_Isend(outgoing + offset, size, MPI_BYTE, peer, 1, MPI_COMM_WORLD, &requests[index]);
    else MPI_Irecv(incoming + offset, size, MPI_BYTE, peer, 1, MPI_COMM_WORLD, &requests[index]);
}

static void complete_and_acknowledge(int count) {
    MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
    if (rank == 0) MPI_Recv(0, 0, MPI_BYTE, peer, 2, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    else MPI_Send(0, 0, MPI_BYTE, peer, 2, MPI_COMM_WORLD);
}

/* Like the usual suites, it reuses one buffer. */
static void window(int size) {
    int count = window_for(size);
    for (int i = 0; i < count; i++) post(i, 0, size);
    complete_and_acknowledge(count);
}

/* Once through the whole buffer, which the cache cannot hold. */
static void cold(int size) {
    for (int next = 0, end = LARGEST / size; next < end;) {
        int count = 0;
        while (count < WINDOW && next < end) post(count++, (long)next++ * size, size);
        complete_and_acknowledge(count);
    }
}

static void duplex(int size) {
    int count = window_for(size);
    for (int i = 0; i < count; i++)
        MPI_Irecv(incoming, size, MPI_BYTE, peer, 1, MPI_COMM_WORLD, &requests[i]);
    for (int i = 0; i < count; i++)
        MPI_Isend(outgoing, size, MPI_BYTE, peer, 1, MPI_COMM_WORLD, &requests[count + i]);
    MPI_Waitall(2 * count, requests, MPI_STATUSES_IGNORE);
}

/* Where each message of `mixed` begins. They lie end to end. */
static int mixed_offsets[WINDOW + 1];

/* The messages are `largest` halved 0 to 16 times. Returns their total. */
static int lay_out_mixed(int largest) {
    for (int i = 0; i < WINDOW; i++)
        mixed_offsets[i + 1] = mixed_offsets[i] + (largest >> i * 7 % 17);
    return mixed_offsets[WINDOW];
}

static void mixed(int largest) {
    (void)largest;
    for (int i = 0; i < WINDOW; i++)
        post(i, mixed_offsets[i], mixed_offsets[i + 1] - mixed_offsets[i]);
    complete_and_acknowledge(WINDOW);
}

/* `depth` receives with distinct tags, matched in the reverse of the order they were posted in. */
static void reversed(int depth) {
    int *values = (int *)incoming;
    if (rank == 1)
        for (int tag = 0; tag < depth; tag++)
            MPI_Irecv(&values[tag], 1, MPI_INT, peer, tag, MPI_COMM_WORLD, &requests[tag]);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) {
        for (int tag = depth - 1; tag >= 0; tag--)
            MPI_Send(&tag, 1, MPI_INT, peer, tag, MPI_COMM_WORLD);
        return;
    }
    MPI_Waitall(depth, requests, MPI_STATUSES_IGNORE);
    for (int tag = 0; tag < depth; tag++)
        require(values[tag] == tag, "a tag matched the wrong receive");
}

static double peak_mib(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss / 1024.0;
}

/* Both ranks' memory growth under a million blocking sends, while the receiver spends its
 * first three seconds waiting for something else. */
static double flood_mib(int size) {
    enum { MESSAGES = 1000000 };
    double before = peak_mib(), both;
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 1) {
        MPI_Irecv(0, 0, MPI_BYTE, peer, 99, MPI_COMM_WORLD, requests);
        for (double until = MPI_Wtime() + 3; MPI_Wtime() < until;)
            MPI_Test(requests, &(int){0}, MPI_STATUS_IGNORE);
    }
    for (int i = 0; i < MESSAGES; i++) {
        if (rank == 0) {
            memcpy(outgoing, &i, sizeof i);
            MPI_Send(outgoing, size, MPI_BYTE, peer, 3, MPI_COMM_WORLD);
        } else {
            MPI_Recv(incoming, size, MPI_BYTE, peer, 3, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            require(memcmp(incoming, &i, sizeof i) == 0, "messages overtook each other");
        }
    }
    if (rank == 0) MPI_Send(0, 0, MPI_BYTE, peer, 99, MPI_COMM_WORLD);
    else MPI_Wait(requests, MPI_STATUS_IGNORE);
    MPI_Allreduce(&(double){peak_mib() - before}, &both, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    return both;
}

/* The memory growth of the rank `measured` when `count` 8-byte sends are open at once, and their
 * receiver, after a nap, takes the last one first. */
static double open_sends_mib(int count, int measured) {
    MPI_Request *sends = malloc(count * sizeof *sends);
    long *numbers = (long *)outgoing, number;
    for (int i = 0; rank == 0 && i < count; i++) numbers[i] = i, sends[i] = MPI_REQUEST_NULL;
    double before = peak_mib();
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 1) usleep(2 * count);
    for (int i = 0; i < count; i++) {
        if (rank == 0) {
            MPI_Isend(numbers + i, 1, MPI_LONG, peer, i == count - 1, MPI_COMM_WORLD, &sends[i]);
        } else {
            MPI_Recv(&number, 1, MPI_LONG, peer, i == 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            require(number == (i ? i : count) - 1, "messages overtook each other");
        }
    }
    if (rank == 0) MPI_Waitall(count, sends, MPI_STATUSES_IGNORE);
    double grown = peak_mib() - before;
    MPI_Bcast(&grown, 1, MPI_DOUBLE, measured, MPI_COMM_WORLD);
    free(sends);
    return grown;
}

/* Times a step that sends the first `len` bytes, then checks them wherever they arrived. */
static double seconds_checked(void (*step)(int), int size, int len) {
    int both_ways = step == ping_pong || step == duplex;
    int sends = both_ways || rank == 0, receives = both_ways || rank == 1;
    char period[PERIOD];
    for (int i = 0; i < PERIOD; i++) period[i] = (char)i;
    for (int at = 0; sends && at < len; at += PERIOD)
        memcpy(outgoing + at, period, len - at < PERIOD ? len - at : PERIOD);
    if (receives) memset(incoming, -1, len);
    double seconds = seconds_per_step(step, size);
    for (int at = 0; receives && at < len; at += PERIOD)
        require(memcmp(incoming + at, period, len - at < PERIOD ? len - at : PERIOD) == 0,
                "the payload changed");
    return seconds;
}

static void run(const char *figure, const char *test, int n) {
    require(ranks == 2, "run with two ranks");
    peer = !rank;
    double count = window_for(n);
    if (!strcmp(test, "latency")) report(figure, seconds_checked(ping_pong, n, n) / 2 * 1e9, "ns");
    else if (!strcmp(test, "rate"))
        report(figure, count / seconds_checked(window, n, n) / 1e6, "Mmsg/s");
    else if (!strcmp(test, "bandwidth"))
        report(figure, count * n / seconds_checked(window, n, n) / 1e9, "GB/s");
    else if (!strcmp(test, "duplex"))
        report(figure, 2 * count * n / seconds_checked(duplex, n, n) / 1e9, "GB/s");
    else if (!strcmp(test, "touch") && n >= 1)
        report(figure, seconds_per_step(touch, n) / 2 * 1e9, "ns");
    else if (!strcmp(test, "match") && n >= 1 && n <= DEPTH)
        report(figure, seconds_per_step(reversed, n) / n * 1e9, "ns");
    else if (!strcmp(test, "flood") && n >= 4) report(figure, flood_mib(n), "MiB");
    else if ((!strcmp(test, "sender") || !strcmp(test, "receiver")) && n >= 1 && n <= LARGEST / 8)
        report(figure, open_sends_mib(n, !strcmp(test, "receiver")), "MiB");
    else if (!strcmp(test, "cold") && n >= 1024) {
        int len = LARGEST / n * n;
        report(figure, len / seconds_checked(cold, n, len) / 1e9, "GB/s");
    } else if (!strcmp(test, "mixed") && n <= LARGEST / 8) {
        int len = lay_out_mixed(n);
        report(figure, len / seconds_checked(mixed, n, len) / 1e9, "GB/s");
    } else require(0, "no such figure");
}
