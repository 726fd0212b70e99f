/* Sends one buffer many times, and then new memory at old addresses. The engine's counters show how
 * often that was registered. */
#include "check.h"
#include <sys/mman.h>

enum { SIZE = 96 << 10, TIMES = 1000 };

static void pass(char *bytes, int seed) {
    if (rank == 0) fill(bytes, SIZE, seed), MPI_Send(bytes, SIZE, MPI_BYTE, 1, 0, WORLD);
    else MPI_Recv(bytes, SIZE, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK(holds(bytes, SIZE, seed));
}

static char *map(char *at) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | (at ? MAP_FIXED : 0);
    return mmap(at, SIZE, PROT_READ | PROT_WRITE, flags, -1, 0);
}

int main(void) {
    start(MPI_THREAD_SINGLE);
    char *bytes = map(NULL);
    for (int i = 0; i < TIMES; i++) {
        if (i % 100 == 0) pass(bytes, i);
        else if (rank == 0) MPI_Send(bytes, SIZE, MPI_BYTE, 1, 0, WORLD);
        else MPI_Recv(bytes, SIZE, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
    }
    /* Each of the six below needs a registration of its own. */
    pass(map(bytes), 1);
    madvise(bytes, SIZE, MADV_DONTNEED);
    pass(bytes, 2);
    for (int seed = 3; seed < 5; seed++) {
        char *block = malloc(64 << 20);
        pass(block, seed);
        free(block);
    }
    for (int seed = 5; seed < 7; seed++) {
        MPI_Win window;
        MPI_Win_allocate(SIZE, 1, MPI_INFO_NULL, WORLD, &bytes, &window);
        pass(bytes, seed);
        MPI_Win_free(&window);
    }
    return finish();
}
