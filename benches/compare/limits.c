/* What two cores of this machine can do with no protocol at all: the floor under every
 * shared-memory and TCP figure. Prints one "name value unit" line per figure.
 * With the argument "line", only the cache-line latency, which tells how far apart the cores sit.
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { ROUNDS = 9, LINES = 256, BULK = 4 << 20, COPIES = 50, CHUNK = 32 << 10, CHUNKS = 16 };
typedef struct {
    _Alignas(128) atomic_long value;
} line;
typedef struct {
    line done[2];
    char chunks[CHUNKS][CHUNK];
} pipeline;

static void require(int ok, const char *what) {
    if (!ok) {
        perror(what);
        exit(1);
    }
}

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + t.tv_nsec * 1e-9;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *samples) {
    qsort(samples, ROUNDS, sizeof *samples, ascending);
    return samples[ROUNDS / 2];
}

static void pin(int cpu) {
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(cpu, &set);
    require(sched_setaffinity(0, sizeof set, &set) == 0, "sched_setaffinity");
}

/* One-way time of a store seen by the other core, each side writing its own ring of lines. */
static double cache_line_ns(line *rings, int side) {
    enum { TRIPS = 5000 };
    line *mine = rings + side * LINES, *theirs = rings + !side * LINES;
    double samples[ROUNDS];
    long n = 0;
    for (int round = 0; round < ROUNDS; round++) {
        double start = now();
        for (int trip = 0; trip < TRIPS; trip++) {
            n++;
            if (side == 0) atomic_store_explicit(&mine[n % LINES].value, n, memory_order_release);
            while (atomic_load_explicit(&theirs[n % LINES].value, memory_order_acquire) != n) {
            }
            if (side == 1) atomic_store_explicit(&mine[n % LINES].value, n, memory_order_release);
        }
        samples[round] = (now() - start) / TRIPS / 2 * 1e9;
    }
    return median(samples);
}

/* One-way time of 8 bytes over a busy-polled loopback socket. */
static double tcp_ns(int fd, int side) {
    enum { TRIPS = 10000 };
    double samples[ROUNDS];
    char word[8] = {0};
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    for (int round = 0; round < ROUNDS; round++) {
        double start = now();
        for (int trip = 0; trip < TRIPS; trip++) {
            if (side == 0) require(send(fd, word, 8, 0) == 8, "send");
            while (recv(fd, word, 8, MSG_DONTWAIT) < 0) {
            }
            if (side == 1) require(send(fd, word, 8, 0) == 8, "send");
        }
        samples[round] = (now() - start) / TRIPS / 2 * 1e9;
    }
    return median(samples);
}

/* One core copying 4 MiB: within the process when `peer` is 0, else out of that process. */
static double copy_gbps(char *to, char *from, pid_t peer) {
    struct iovec local = {to, BULK}, remote = {from, BULK};
    double samples[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        double start = now();
        for (int copy = 0; copy < COPIES; copy++) {
            if (peer)
                require(process_vm_readv(peer, &local, 1, &remote, 1, 0) == BULK,
                        "process_vm_readv");
            else memcpy(to, from, BULK);
            __asm__ volatile("" ::: "memory");
        }
        samples[round] = (double)BULK * COPIES / (now() - start) / 1e9;
    }
    return median(samples);
}

/* Both cores moving 4 MiB: side 0 copies into shared chunks while side 1 copies out of them. */
static double pipelined_gbps(pipeline *shared, char *to, char *from, int side) {
    double samples[ROUNDS];
    long n = 0;
    for (int round = 0; round < ROUNDS; round++) {
        double start = now();
        for (int step = 0; step < COPIES * (BULK / CHUNK); step++) {
            long offset = n * CHUNK % BULK, needed = side ? n + 1 : n + 1 - CHUNKS;
            while (atomic_load_explicit(&shared->done[!side].value, memory_order_acquire) <
                   needed) {
            }
            if (side) memcpy(to + offset, shared->chunks[n % CHUNKS], CHUNK);
            else memcpy(shared->chunks[n % CHUNKS], from + offset, CHUNK);
            atomic_store_explicit(&shared->done[side].value, ++n, memory_order_release);
        }
        samples[round] = (double)BULK * COPIES / (now() - start) / 1e9;
    }
    return median(samples);
}

/* Both cores moving 4 MiB with one copy: side 0 writes the first half, side 1 reads the second. */
static double halves_gbps(line *done, char *to, char *from, pid_t peer, int side) {
    struct iovec source = {from + side * BULK / 2, BULK / 2},
                 target = {to + side * BULK / 2, BULK / 2};
    double samples[ROUNDS];
    long n = 0;
    for (int round = 0; round < ROUNDS; round++) {
        double start = now();
        for (int copy = 0; copy < COPIES; copy++) {
            if (side)
                require(process_vm_readv(peer, &target, 1, &source, 1, 0) == BULK / 2,
                        "process_vm_readv");
            else
                require(process_vm_writev(peer, &source, 1, &target, 1, 0) == BULK / 2,
                        "process_vm_writev");
            atomic_store_explicit(&done[side].value, ++n, memory_order_release);
            while (atomic_load_explicit(&done[!side].value, memory_order_acquire) < n) {
            }
        }
        samples[round] = (double)BULK * COPIES / (now() - start) / 1e9;
    }
    return median(samples);
}

static void *shared_memory(size_t size) {
    return mmap(0, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
}

int main(int argc, char **argv) {
    line *rings = shared_memory(2 * LINES * sizeof(line)), *done = shared_memory(2 * sizeof(line));
    pipeline *shared = shared_memory(sizeof(pipeline));
    char *from = malloc(BULK), *to = malloc(BULK);
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    require(bind(listener, (struct sockaddr *)&address, sizeof address) == 0 &&
                listen(listener, 1) == 0,
            "listen");
    getsockname(listener, (struct sockaddr *)&address, &(socklen_t){sizeof address});

    pid_t child = fork();
    int side = child == 0;
    alarm(60); /* neither side spins for long if the other has gone */
    if (side) prctl(PR_SET_PDEATHSIG, SIGKILL);
    pin(side);
    memset(from, 1, BULK);
    memset(to, 2, BULK);
    int fd = side ? socket(AF_INET, SOCK_STREAM, 0) : accept(listener, 0, 0);
    if (side) require(connect(fd, (struct sockaddr *)&address, sizeof address) == 0, "connect");

    int all = argc < 2 || strcmp(argv[1], "line") != 0;
    double line_ns = cache_line_ns(rings, side), socket_ns = all ? tcp_ns(fd, side) : 0;
    double pipelined = all ? pipelined_gbps(shared, to, from, side) : 0;
    double halves = all ? halves_gbps(done, to, from, side ? getppid() : child, side) : 0;
    if (side) return recv(fd, to, 1, 0) < 0;
    printf("cache_line_latency %.1f ns\n", line_ns);
    if (all) {
        printf("tcp_latency %.0f ns\n", socket_ns);
        printf("memcpy_4M %.1f GB/s\n", copy_gbps(to, from, 0));
        printf("process_vm_readv_4M %.1f GB/s\n", copy_gbps(to, from, child));
        printf("two_cores_pipelined_4M %.1f GB/s\n", pipelined);
        printf("two_cores_halves_4M %.1f GB/s\n", halves);
    }
    close(fd);
    wait(0);
}
