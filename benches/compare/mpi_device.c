/* Two-rank figures on buffers in a GPU's memory, from any CUDA-aware MPI: latency_BYTES and
 * bandwidth_BYTES, as in mpi_pt2pt.c. The ceilings are plain copies by rank 0: across_BYTES within
 * the GPU, and pinned_BYTES from it to pinned memory. */
#include "../../tests/gpu/driver.h"
#include "timing.h"

enum { WINDOW = 64, ROOM = 64 << 20 };
static char *from, *to, *pinned;

static void ping_pong(int size) {
    if (rank == 0) MPI_Send(from, size, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
    MPI_Recv(to, size, MPI_BYTE, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (rank == 1) MPI_Send(from, size, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
}

static int window_for(int size) { return size > LARGEST / WINDOW ? LARGEST / size : WINDOW; }

static void window(int size) {
    MPI_Request requests[WINDOW];
    for (int i = 0; i < window_for(size); i++) {
        if (rank == 0) MPI_Isend(from, size, MPI_BYTE, 1, 1, MPI_COMM_WORLD, &requests[i]);
        else MPI_Irecv(to, size, MPI_BYTE, 0, 1, MPI_COMM_WORLD, &requests[i]);
    }
    MPI_Waitall(window_for(size), requests, MPI_STATUSES_IGNORE);
    if (rank == 0) MPI_Recv(0, 0, MPI_BYTE, 1, 2, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    else MPI_Send(0, 0, MPI_BYTE, 0, 2, MPI_COMM_WORLD);
}

static void copy_to(char *place, int size) {
    if (rank != 0) return;
    for (int i = 0; i < window_for(size); i++) cuda("cuMemcpy", (size_t)place, (size_t)from, size);
    cuda("cuCtxSynchronize", 0, 0, 0);
}

static void across(int size) { copy_to(to, size); }

static void out(int size) { copy_to(pinned, size); }

static void run(const char *figure, const char *test, int n) {
    require(ranks == 2 && n >= 1 && n <= ROOM, "run with two ranks, and up to 64 MiB");
    if (!from) {
        use_gpu();
        from = on_gpu(memset(outgoing, 7, ROOM), ROOM), to = on_gpu(outgoing, ROOM);
        cuda("cuMemAllocHost_v2", (size_t)&pinned, ROOM, 0);
    }
    gpu_copy(to, memset(incoming, 0, n), n);
    double gigabytes = (double)window_for(n) * n / 1e9;
    if (!strcmp(test, "across"))
        return report(figure, gigabytes / seconds_per_step(across, n), "GB/s");
    if (!strcmp(test, "pinned"))
        return report(figure, gigabytes / seconds_per_step(out, n), "GB/s");
    if (!strcmp(test, "latency")) report(figure, seconds_per_step(ping_pong, n) / 2 * 1e9, "ns");
    else report(figure, gigabytes / seconds_per_step(window, n), "GB/s");
    gpu_copy(incoming, to, n);
    require(rank == 0 || all_are(incoming, n, 7), "the payload changed");
}
