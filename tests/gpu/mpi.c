/* A CUDA-aware MPI program, which knows nothing of prepost. */
#include "../mpi/programs/check.h"
#include "driver.h"

enum { LEN = 1 << 20 };
static char host[LEN];

static char *filled_on_gpu(int seed) { return fill(host, LEN, seed), on_gpu(host, LEN); }

static char *fetched(const char *memory) { return gpu_copy(host, memory, LEN), host; }

static void messages_go_between_any_two_kinds_of_memory(void) {
    char *plain = filled(LEN, rank), *from = filled_on_gpu(rank);
    for (int len = 1; len <= LEN; len *= 16) {
        char *to = filled_on_gpu(99);
        MPI_Sendrecv(from, len, MPI_BYTE, next, 0, to, LEN, MPI_BYTE, previous, 0, WORLD,
                     MPI_STATUS_IGNORE);
        CHECK(holds(fetched(to), len, previous) && (len == LEN || host[len] == byte_at(len, 99)));
        MPI_Sendrecv(plain, len, MPI_BYTE, previous, 0, to, LEN, MPI_BYTE, next, 0, WORLD,
                     MPI_STATUS_IGNORE);
        CHECK(holds(fetched(to), len, next));
        MPI_Sendrecv(from, len, MPI_BYTE, next, 0, host, LEN, MPI_BYTE, previous, 0, WORLD,
                     MPI_STATUS_IGNORE);
        CHECK(holds(host, len, previous));
        gpu_free(to);
    }
}

static void datatypes_touch_their_blocks_and_no_more(void) {
    MPI_Datatype column, ragged;
    MPI_Type_vector(LEN / 64, 24, 64, MPI_BYTE, &column);
    MPI_Type_indexed(3, (int[]){5, 40000, 1}, (int[]){70000, 0, 69000}, MPI_BYTE, &ragged);
    MPI_Type_commit(&column), MPI_Type_commit(&ragged);
    char *from = filled_on_gpu(rank);
    for (int is_ragged = 0; is_ragged < 2; is_ragged++) {
        char *to = filled_on_gpu(99);
        MPI_Datatype type = is_ragged ? ragged : column;
        MPI_Sendrecv(from, 1, type, next, 0, to, 1, type, previous, 0, WORLD, MPI_STATUS_IGNORE);
        fetched(to);
        for (int i = 0; i < LEN; i++) {
            int inside =
                is_ragged ? i < 40000 || i == 69000 || (i >= 70000 && i < 70005) : i % 64 < 24;
            CHECK(host[i] == byte_at(i, inside ? previous : 99));
        }
    }
}

static void collectives_take_device_buffers(void) {
    char *memory = filled_on_gpu(rank);
    MPI_Bcast(memory, LEN, MPI_BYTE, 1, WORLD);
    CHECK(holds(fetched(memory), LEN, 1));
    int one = 1, *ones = (int *)on_gpu(&one, sizeof one);
    MPI_Allreduce(ones, memory, 1, MPI_INT, MPI_SUM, WORLD);
    CHECK(*(int *)fetched(memory) == ranks);
}

static void a_window_may_be_on_the_device(void) {
    char *memory = filled_on_gpu(99), *from = filled_on_gpu(rank), *to = filled_on_gpu(98);
    long zero = 0, one = 1, old;
    gpu_copy(memory + LEN - sizeof zero, &zero, sizeof zero);
    MPI_Win window;
    MPI_Win_create(memory, LEN, 1, MPI_INFO_NULL, WORLD, &window);
    MPI_Win_fence(0, window);
    MPI_Put(from, LEN / 2, MPI_BYTE, next, 0, LEN / 2, MPI_BYTE, window);
    MPI_Accumulate(&one, 1, MPI_LONG, 0, LEN - sizeof one, 1, MPI_LONG, MPI_SUM, window);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    CHECK(holds(fetched(memory), LEN / 2, previous));
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, window);
    MPI_Get(to, LEN / 2, MPI_BYTE, rank, 0, LEN / 2, MPI_BYTE, window);
    MPI_Fetch_and_op(NULL, &old, MPI_LONG, rank, LEN - sizeof old, MPI_NO_OP, window);
    MPI_Win_unlock(rank, window);
    CHECK(holds(fetched(to), LEN / 2, previous) && old == (rank ? 0 : ranks));
    MPI_Win_free(&window);
}

int main(int argc, char **argv) {
    use_gpu();
    start(MPI_THREAD_SINGLE);
    RUN(messages_go_between_any_two_kinds_of_memory);
    RUN(datatypes_touch_their_blocks_and_no_more);
    RUN(collectives_take_device_buffers);
    if (argc > 1 && !strcmp(argv[1], "windows")) RUN(a_window_may_be_on_the_device);
    return finish();
}
