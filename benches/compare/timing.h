/* What the MPI benchmarks share: how a step is timed, and how figures are named and printed.
 * Arguments are figures such as latency_8. Each prints "figure value unit", the median of nine
 * rounds. An argument --round=SECONDS sets the least time of a round for the figures after it. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ROUNDS = 9, LARGEST = 256 << 20 };
/* On a slow stack, a figure makes do with the rounds that fit in this time. */
static const double SLOW_SECONDS = 1.5;
static double round_seconds = 0.01;
static int rank, ranks;
static char *outgoing, *incoming;

static void require(int ok, const char *what) {
    if (!ok) {
        fprintf(stderr, "wrong result: %s\n", what);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double timed(void (*step)(int), int size, long steps) {
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    for (long i = 0; i < steps; i++) step(size);
    double seconds = MPI_Wtime() - start;
    MPI_Bcast(&seconds, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
    return seconds;
}

static double seconds_per_step(void (*step)(int), int size) {
    long steps = 1;
    step(size);
    while (timed(step, size, steps) < round_seconds) steps *= 2;
    double samples[ROUNDS], total = 0;
    int rounds = 0;
    while (rounds < ROUNDS && (total < SLOW_SECONDS || total < 4 * ROUNDS * round_seconds))
        total += samples[rounds++] = timed(step, size, steps);
    qsort(samples, rounds, sizeof *samples, ascending);
    return samples[rounds / 2] / steps;
}

/* Whether all `size` bytes, of which there is at least one, are `value`. */
static int all_are(const char *bytes, int size, char value) {
    return bytes[0] == value && memcmp(bytes, bytes + 1, size - 1) == 0;
}

static void report(const char *figure, double value, const char *unit) {
    if (rank == 0) printf("%s %.6g %s\n", figure, value, unit);
}

static void run(const char *figure, const char *test, int n);

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    outgoing = aligned_alloc(4096, LARGEST);
    incoming = aligned_alloc(4096, LARGEST);
    for (int i = 1; i < argc; i++) {
        char test[16];
        int n;
        if (sscanf(argv[i], "--round=%lf", &round_seconds) == 1) continue;
        require(sscanf(argv[i], "%15[a-z]_%9d", test, &n) == 2 && n >= 0 && n <= LARGEST,
                "no such figure");
        run(argv[i], test, n);
    }
    MPI_Finalize();
}
