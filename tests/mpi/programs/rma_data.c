/* What one-sided operations do to memory, in each kind of window. MPI_Pack, MPI_Unpack and
 * MPI_Reduce_local say what they should do. */
#include "rma.h"
#include <complex.h>

enum { HALF = BYTES / 2, LAYOUTS = 7 };

static void fence(void) { MPI_Win_fence(0, window); }

static void puts_and_gets_of_any_length_touch_only_their_bytes(void) {
    static const int LENGTHS[] = {0, 1, 4, 8, 41, 1024, 1025, 4096, 4097, 70001, BYTES - 6};
    for (int i = 0; i < COUNT(LENGTHS); i++) {
        int length = LENGTHS[i];
        char *out = filled(length, rank + i), *in = calloc(length + 1, 1);
        memset(memory, 0, length + 6);
        fence();
        MPI_Put(out, length, MPI_BYTE, next, first[next] + 3, length, MPI_BYTE, window);
        fence();
        CHECK(holds(memory + 3, length, previous + i) && !memory[2] && !memory[length + 3]);
        MPI_Get(in, length, MPI_BYTE, next, first[next] + 3, length, MPI_BYTE, window);
        fence();
        CHECK(holds(in, length, rank + i) && !in[length]);
        free(out), free(in);
    }
}

/* One of several ways to lay out `count` ints, a multiple of 12, within HALF bytes of the middle.
 */
static MPI_Datatype layout(int which, int count) {
    MPI_Datatype type, inner;
    int third = count / 3;
    switch (which) {
    case 0: MPI_Type_contiguous(count, MPI_INT, &type); break;
    case 1: MPI_Type_vector(count, 1, 2, MPI_INT, &type); break;
    case 2: MPI_Type_vector(count / 4, 4, -5, MPI_INT, &type); break;
    case 3: MPI_Type_vector(3, third, third + 1, MPI_INT, &type); break;
    case 4: MPI_Type_create_indexed_block(1, count, (int[]){-7}, MPI_INT, &type); break;
    case 5:
        MPI_Type_indexed(3, (int[]){1, count - 3, 2}, (int[]){count + 9, 0, -4}, MPI_INT, &type);
        break;
    default:
        MPI_Type_vector(2, 3, 4, MPI_INT, &inner);
        MPI_Type_vector(count / 12, 2, 3, inner, &type);
        MPI_Type_free(&inner);
    }
    MPI_Type_commit(&type);
    return type;
}

static void pack(const char *buffer, MPI_Datatype type, int *packed, int count) {
    MPI_Pack(buffer + HALF, 1, type, packed, count * sizeof(int), &(int){0}, WORLD);
}

static void unpack(const int *packed, int count, char *buffer, MPI_Datatype type) {
    MPI_Unpack(packed, count * sizeof(int), &(int){0}, buffer + HALF, 1, type, WORLD);
}

static void between_layouts(int count, MPI_Datatype here, MPI_Datatype there) {
    static char out[BYTES], in[BYTES], expected[BYTES], expected_in[BYTES];
    static int ours[BYTES / 4], theirs[BYTES / 4];
    MPI_Aint at = first[next] + HALF;
    for (int i = 0; i < count; i++) ours[i] = 7 * i + rank, theirs[i] = 7 * i + previous;
    memset(memory, 1, BYTES), memset(expected, 1, BYTES);
    memset(in, 2, BYTES), memset(expected_in, 2, BYTES);
    unpack(ours, count, out, here), unpack(ours, count, expected_in, here);

    fence();
    MPI_Put(out + HALF, 1, here, next, at, 1, there, window);
    fence();
    MPI_Get_accumulate(out + HALF, 1, here, in + HALF, 1, here, next, at, 1, there, MPI_SUM,
                       window);
    fence();
    CHECK(!memcmp(in, expected_in, BYTES));
    for (int i = 0; i < count; i++) theirs[i] *= 2;
    unpack(theirs, count, expected, there);
    CHECK(!memcmp(memory, expected, BYTES));

    MPI_Get(in + HALF, 1, here, next, at, 1, there, window);
    fence();
    pack(in, here, theirs, count);
    for (int i = 0; i < count; i++) CHECK(theirs[i] == 2 * ours[i]);
}

static void any_layout_reaches_any_other(void) {
    for (int i = 0; i < LAYOUTS * LAYOUTS; i++) {
        int count = i % 12 ? 12 * (1 + i % 5 * 20) : 12 * 3001;
        MPI_Datatype here = layout(i / LAYOUTS, count), there = layout(i % LAYOUTS, count);
        between_layouts(count, here, there);
        MPI_Type_free(&here), MPI_Type_free(&there);
    }
}

#define PAIR(type)                                                                                 \
    struct {                                                                                       \
        type value;                                                                                \
        int index;                                                                                 \
    }
#define VALUE(element) element
#define FIELDS(element) element.value + 100 * element.index
#define SET_VALUE(element, seed) element = (seed) % 5
#define SET_FIELDS(element, seed) element.value = (seed) % 5, element.index = (seed) % 7

/* Each count takes another way. */
#define ACCUMULATE(type, HOW, datatype, ...)                                                       \
    do {                                                                                           \
        enum { MANY = 12000 };                                                                     \
        static type out[MANY], theirs[MANY], in[MANY], expected[MANY];                             \
        __typeof__(&*out) own = (void *)memory;                                                    \
        MPI_Op ops[] = {__VA_ARGS__, MPI_REPLACE, MPI_NO_OP};                                      \
        for (int i = 0; i < 4 * COUNT(ops); i++) {                                                 \
            int count = (int[]){1, 9, 700, MANY}[i % 4];                                           \
            MPI_Op op = ops[i / 4];                                                                \
            for (int j = 0; j < count; j++) {                                                      \
                SET_##HOW(out[j], 3 * j + 2 + rank), SET_##HOW(theirs[j], 3 * j + 2 + previous);   \
                SET_##HOW(own[j], j + 1), SET_##HOW(expected[j], j + 1), SET_##HOW(in[j], j);      \
            }                                                                                      \
            fence();                                                                               \
            if (count == 1) MPI_Fetch_and_op(out, in, datatype, next, first[next], op, window);    \
            else                                                                                   \
                MPI_Get_accumulate(out, count, datatype, in, count, datatype, next, first[next],   \
                                   count, datatype, op, window);                                   \
            fence();                                                                               \
            for (int j = 0; j < count; j++) CHECK(HOW(in[j]) == HOW(expected[j]));                 \
            if (op == MPI_REPLACE) memcpy(expected, theirs, count * sizeof *out);                  \
            else if (op != MPI_NO_OP) MPI_Reduce_local(theirs, expected, count, datatype, op);     \
            for (int j = 0; j < count; j++) CHECK(HOW(own[j]) == HOW(expected[j]));                \
        }                                                                                          \
    } while (0)

static void each_operation_does_what_a_reduction_does(void) {
    ACCUMULATE(int, VALUE, MPI_INT, MPI_SUM, MPI_PROD, MPI_MIN, MPI_MAX, MPI_BAND, MPI_BOR,
               MPI_BXOR, MPI_LAND, MPI_LOR, MPI_LXOR);
    ACCUMULATE(unsigned char, VALUE, MPI_UNSIGNED_CHAR, MPI_SUM, MPI_MAX);
    ACCUMULATE(short, VALUE, MPI_SHORT, MPI_PROD);
    ACCUMULATE(long, VALUE, MPI_LONG, MPI_SUM);
    ACCUMULATE(float, VALUE, MPI_FLOAT, MPI_SUM);
    ACCUMULATE(double, VALUE, MPI_DOUBLE, MPI_SUM, MPI_MIN);
    ACCUMULATE(long double, VALUE, MPI_LONG_DOUBLE, MPI_SUM);
    ACCUMULATE(double complex, VALUE, MPI_C_DOUBLE_COMPLEX, MPI_PROD);
    ACCUMULATE(PAIR(int), FIELDS, MPI_2INT, MPI_MINLOC);
    ACCUMULATE(PAIR(short), FIELDS, MPI_SHORT_INT, MPI_MAXLOC);
    ACCUMULATE(PAIR(double), FIELDS, MPI_DOUBLE_INT, MPI_MINLOC);
}

static void accumulates_take_effect_in_their_order(void) {
    static long values[3][4000], seen[3];
    for (int i = 0; i < 3 * 4000; i++) values[i / 4000][i % 4000] = i / 4000 + 5;
    fence();
    for (int i = 0; i < 3; i++) {
        int count = i == 1 ? 4000 : 1;
        MPI_Accumulate(values[i], count, MPI_LONG, next, first[next], count, MPI_LONG, MPI_REPLACE,
                       window);
        MPI_Get_accumulate(NULL, 0, MPI_DATATYPE_NULL, &seen[i], 1, MPI_LONG, next, first[next], 1,
                           MPI_LONG, MPI_NO_OP, window);
    }
    fence();
    CHECK(seen[0] == 5 && seen[1] == 6 && seen[2] == 7);
}

static void a_request_gives_back_its_buffer(void) {
    MPI_Request requests[2];
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    MPI_Win_lock_all(0, window);
    for (int length = 8; length < BYTES; length *= 200) {
        char *out = filled(length, rank), *in = filled(length, -1);
        MPI_Rput(out, length, MPI_BYTE, next, first[next], length, MPI_BYTE, window, requests);
        MPI_Wait(requests, MPI_STATUS_IGNORE);
        memset(out, 0, length);
        MPI_Win_flush(next, window);
        MPI_Rget(in, length, MPI_BYTE, next, first[next], length, MPI_BYTE, window, requests);
        MPI_Wait(requests, MPI_STATUS_IGNORE);
        CHECK(holds(in, length, rank));
        MPI_Raccumulate(in, length, MPI_BYTE, next, first[next], length, MPI_BYTE, MPI_BXOR, window,
                        requests);
        fill(out, length, 9);
        MPI_Rget_accumulate(NULL, 0, MPI_BYTE, out, length, MPI_BYTE, next, first[next], length,
                            MPI_BYTE, MPI_NO_OP, window, requests + 1);
        for (int done = 0; !done;) MPI_Testall(2, requests, &done, MPI_STATUSES_IGNORE);
        for (int i = 0; i < length; i++) CHECK(out[i] == 0);

        MPI_Put(in, length, MPI_BYTE, next, first[next], length, MPI_BYTE, window);
        MPI_Win_flush_local(next, window);
        memset(in, 0, length);
        MPI_Win_flush_all(window);
        MPI_Get(in, length, MPI_BYTE, next, first[next], length, MPI_BYTE, window);
        MPI_Win_flush_local_all(window);
        CHECK(holds(in, length, rank));
        free(out), free(in);
    }
    MPI_Win_unlock_all(window);
}

static int put_byte(MPI_Aint displacement) {
    return MPI_Put("x", 1, MPI_BYTE, next, displacement, 1, MPI_BYTE, window);
}

static void a_mistake_is_an_error_that_touches_nothing(void) {
    MPI_Datatype backwards = layout(2, 12);
    MPI_Aint start = first[next], end = start + BYTES;
    int values[12] = {1};
    memset(memory, 0, BYTES);
    MPI_Barrier(WORLD);
    MPI_Win_set_errhandler(window, MPI_ERRORS_RETURN);
    CHECK(put_byte(start) == MPI_ERR_RMA_SYNC);
    CHECK(MPI_Win_unlock(next, window) == MPI_ERR_RMA_SYNC);
    CHECK(MPI_Win_unlock_all(window) == MPI_ERR_RMA_SYNC);
    CHECK(MPI_Win_complete(window) == MPI_ERR_RMA_SYNC);
    CHECK(MPI_Win_wait(window) == MPI_ERR_RMA_SYNC);
    MPI_Win_lock(MPI_LOCK_SHARED, next, 0, window);
    CHECK(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, next, 0, window) == MPI_ERR_RMA_SYNC);
    CHECK(MPI_Win_flush(ranks, window) == MPI_ERR_RANK);
    CHECK(put_byte(end) == MPI_ERR_RMA_RANGE);
    CHECK(MPI_Get(values, 1, MPI_INT, next, end - 3, 1, MPI_INT, window) == MPI_ERR_RMA_RANGE);
    CHECK(MPI_Put(values, 12, MPI_INT, next, start, 1, backwards, window) == MPI_ERR_RMA_RANGE);
    CHECK(MPI_Put(values, 2, MPI_INT, next, start, 1, MPI_INT, window) == MPI_ERR_TRUNCATE);
    CHECK(MPI_Fetch_and_op(values, values + 1, MPI_INT, next, end, MPI_SUM, window) ==
          MPI_ERR_RMA_RANGE);
    CHECK(MPI_Win_unlock(next, window) == MPI_SUCCESS);
    MPI_Barrier(WORLD);
    for (int i = 0; i < BYTES; i++) CHECK(memory[i] == 0);
    MPI_Type_free(&backwards);
}

static void a_dynamic_window_takes_any_number_of_attachments(void) {
    enum { CELLS = 600 };
    static long cells[CELLS];
    MPI_Aint mine, theirs;
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &window);
    MPI_Win_set_errhandler(window, MPI_ERRORS_RETURN);
    MPI_Get_address(cells, &mine);
    for (int i = 0; i < CELLS; i++) CHECK(!MPI_Win_attach(window, &cells[i], sizeof *cells));
    MPI_Sendrecv(&mine, 1, MPI_AINT, previous, 0, &theirs, 1, MPI_AINT, next, 0, WORLD,
                 MPI_STATUS_IGNORE);
    fence();
    for (int i = 0; i < CELLS; i++) CHECK(!put_byte(theirs + i * sizeof *cells));
    fence();
    for (int i = 0; i < CELLS; i++) CHECK(cells[i] == 'x' && !MPI_Win_detach(window, &cells[i]));
    CHECK(MPI_Win_detach(window, cells) == MPI_ERR_BASE);
    MPI_Win_free(&window);
}

static void ranks_may_differ_in_size_and_unit(void) {
    long *cells, value = rank;
    MPI_Win_allocate(rank * 4 * sizeof(long), rank * sizeof(long) + !rank, MPI_INFO_NULL, WORLD,
                     &cells, &window);
    fence();
    if (next) MPI_Put(&value, 1, MPI_LONG, next, 3, 1, MPI_LONG, window);
    fence();
    CHECK(!rank || cells[3 * rank] == previous);
    MPI_Win_free(&window);
}

static void a_window_that_one_rank_has_no_memory_for_fails_in_all(void) {
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    CHECK(MPI_Win_allocate((MPI_Aint)rank << 58, 1, MPI_INFO_NULL, WORLD, &memory, &window) !=
          MPI_SUCCESS);
}

int main(void) {
    start(MPI_THREAD_SINGLE);
    for (enum kind kind = 0; kind < KINDS; kind++) {
        open_window(kind);
        RUN(puts_and_gets_of_any_length_touch_only_their_bytes);
        RUN(any_layout_reaches_any_other);
        RUN(each_operation_does_what_a_reduction_does);
        RUN(accumulates_take_effect_in_their_order);
        RUN(a_request_gives_back_its_buffer);
        RUN(a_mistake_is_an_error_that_touches_nothing);
        close_window(kind);
    }
    RUN(a_dynamic_window_takes_any_number_of_attachments);
    RUN(ranks_may_differ_in_size_and_unit);
    RUN(a_window_that_one_rank_has_no_memory_for_fails_in_all);
    return finish();
}
