/* The corners of point-to-point: odd datatypes, far tags and contexts, and the life of a request.
 */
#include <complex.h>
#include <limits.h>

#include "check.h"

/* One for each protocol. */
static const int LENGTHS[] = {0, 1, 30, 200, 3000, 40000};

static int class_of(int code) {
    int class;
    MPI_Error_class(code, &class);
    return class;
}

/* Records whose fields no frame's end is aligned with. */
struct record {
    char name[3];
    long double complex value;
    short gap, count;
};
enum { RECORD_DATA = 3 + sizeof(long double complex) + sizeof(short) };

static MPI_Datatype record_type(void) {
    MPI_Datatype type, types[] = {MPI_CHAR, MPI_C_LONG_DOUBLE_COMPLEX, MPI_SHORT};
    MPI_Aint places[] = {0, offsetof(struct record, value), offsetof(struct record, count)};
    MPI_Type_create_struct(3, (int[]){3, 1, 1}, places, types, &type);
    MPI_Type_commit(&type);
    return type;
}

/* Where byte `at` of the records' data lies. */
static size_t place_of(size_t at) {
    size_t within = at % RECORD_DATA, start = at / RECORD_DATA * sizeof(struct record);
    if (within < 3) return start + within;
    if (within < RECORD_DATA - 2) return start + offsetof(struct record, value) + within - 3;
    return start + offsetof(struct record, count) + within - (RECORD_DATA - 2);
}

/* Each side gives records or packed bytes. The datatype and the communicator are freed while the
 * requests are open. */
static void records_arrive_field_by_field(void) {
    for (int round = 0; round < 3 * COUNT(LENGTHS); round++) {
        int count = LENGTHS[round / 3], sends_packed = round % 3 == 1, gets_packed = round % 3 == 2;
        size_t size = count * sizeof(struct record), data = count * RECORD_DATA;
        char *ours = filled(size, rank), *theirs = filled(size, previous);
        char *out = malloc(data + 1), *in = malloc(data + 1);
        char *got = filled(size, 9), *expected = filled(size, 9);
        MPI_Datatype doomed = record_type();
        MPI_Request requests[2];
        MPI_Status statuses[2];
        MPI_Comm comm;
        MPI_Comm_dup(WORLD, &comm);
        for (size_t at = 0; at < data; at++) {
            out[at] = ours[place_of(at)];
            expected[place_of(at)] = theirs[place_of(at)];
        }

        if (gets_packed) MPI_Irecv(in, data, MPI_PACKED, previous, 0, comm, &requests[0]);
        else MPI_Irecv(got, count, doomed, previous, 0, comm, &requests[0]);
        if (sends_packed) MPI_Isend(out, data, MPI_PACKED, next, 0, comm, &requests[1]);
        else MPI_Isend(ours, count, doomed, next, 0, comm, &requests[1]);
        MPI_Type_free(&doomed);
        MPI_Comm_free(&comm);
        MPI_Waitall(2, requests, statuses);

        for (size_t at = 0; gets_packed && at < data; at++) got[place_of(at)] = in[at];
        CHECK(!memcmp(got, expected, size) && bytes_in(&statuses[0]) == (int)data);
        free(ours), free(theirs), free(out), free(in), free(got), free(expected);
    }
}

static MPI_Datatype every_other_int(int count) {
    MPI_Datatype type;
    MPI_Type_vector(count, 1, 2, MPI_INT, &type);
    MPI_Type_commit(&type);
    return type;
}

/* Often enough for the peer to get a ring, and so for the shortest ways to be taken. */
static void a_strided_receive_takes_a_shorter_message_and_cuts_a_longer(void) {
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    for (int round = 0; round < 300; round++) {
        int room = 2 + LENGTHS[round < 290 ? round % 3 : round % 6],
            sent = room - 1 + round / 3 % 3;
        int *values = malloc(2 * (room + 1) * sizeof *values), fits = sent <= room;
        MPI_Datatype type = every_other_int(rank % 2 ? room : sent);
        MPI_Status status;
        for (int i = 0; i < 2 * (room + 1); i++) values[i] = rank % 2 ? -1 : i + round;
        if (rank % 2) {
            int code = MPI_Recv(values, 1, type, partner, round, WORLD, &status);
            CHECK(class_of(code) == (fits ? MPI_SUCCESS : MPI_ERR_TRUNCATE));
            CHECK(status.MPI_SOURCE == partner && status.MPI_TAG == round);
            CHECK(bytes_in(&status) == (fits ? sent : room) * (int)sizeof(int));
            for (int i = 0; i < 2 * (room + 1); i++)
                CHECK(values[i] == (i % 2 || i / 2 >= room || i / 2 >= sent ? -1 : i + round));
            MPI_Send(NULL, 0, MPI_INT, partner, 0, WORLD);
        } else {
            CHECK(MPI_Send(values, 1, type, partner, round, WORLD) == MPI_SUCCESS);
            MPI_Recv(NULL, 0, MPI_INT, partner, 0, WORLD, MPI_STATUS_IGNORE);
        }
        MPI_Type_free(&type);
        free(values);
    }
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}

static void a_wait_for_all_ends_at_a_failure_though_another_request_is_pending(void) {
    int values[3] = {0};
    MPI_Request requests[2];
    MPI_Status statuses[2];
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Irecv(&values[0], 1, MPI_INT, previous, 1, WORLD, &requests[0]);
    MPI_Irecv(&values[1], 1, MPI_INT, previous, 2, WORLD, &requests[1]);
    MPI_Send((int[]){5, 6}, 2, MPI_INT, next, 2, WORLD);
    CHECK(class_of(MPI_Waitall(2, requests, statuses)) == MPI_ERR_IN_STATUS);
    CHECK(statuses[0].MPI_ERROR == MPI_ERR_PENDING);
    CHECK(class_of(statuses[1].MPI_ERROR) == MPI_ERR_TRUNCATE);
    MPI_Barrier(WORLD);
    MPI_Send((int[]){4}, 1, MPI_INT, next, 1, WORLD);
    CHECK(MPI_Wait(&requests[0], MPI_STATUS_IGNORE) == MPI_SUCCESS);
    CHECK(values[0] == 4 && values[1] == 5 && values[2] == 0);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}

static void any_tag_takes_the_highest_tag_and_nothing_of_a_collective(void) {
    int *highest, found, value = -1, sum;
    MPI_Request request;
    MPI_Status status;
    MPI_Comm_get_attr(WORLD, MPI_TAG_UB, &highest, &found);
    CHECK(found && *highest == INT_MAX);
    MPI_Irecv(&value, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &request);
    MPI_Allreduce(&(int){1}, &sum, 1, MPI_INT, MPI_SUM, WORLD);
    MPI_Send(&rank, 1, MPI_INT, next, INT_MAX, WORLD);
    MPI_Wait(&request, &status);
    CHECK(sum == ranks && value == previous);
    CHECK(status.MPI_SOURCE == previous && status.MPI_TAG == INT_MAX);
}

/* Its context is 65,536 above that of another. */
static void a_communicator_beyond_16_bits_keeps_its_messages(void) {
    enum { BETWEEN = (1 << 16) - 1 };
    static MPI_Comm between[BETWEEN];
    MPI_Comm low, high;
    int value;
    MPI_Comm_dup(WORLD, &low);
    for (int i = 0; i < BETWEEN; i++) MPI_Comm_dup(MPI_COMM_SELF, &between[i]);
    MPI_Comm_dup(WORLD, &high);
    MPI_Send(&(int){1}, 1, MPI_INT, next, 0, low);
    MPI_Send(&(int){2}, 1, MPI_INT, next, 0, high);
    MPI_Recv(&value, 1, MPI_INT, previous, 0, high, MPI_STATUS_IGNORE);
    CHECK(value == 2);
    MPI_Recv(&value, 1, MPI_INT, previous, 0, low, MPI_STATUS_IGNORE);
    CHECK(value == 1);
    for (int i = BETWEEN; i--;) MPI_Comm_free(&between[i]);
    MPI_Comm_free(&low), MPI_Comm_free(&high);
}

static void a_source_across_an_intercommunicator_is_a_rank_of_its_own_group(void) {
    MPI_Comm half, across;
    MPI_Status status;
    int ours, theirs;
    MPI_Comm_split(WORLD, rank % 2, -rank, &half);
    MPI_Intercomm_create(half, 0, WORLD, ranks - 1 - rank % 2, 0, &across);
    MPI_Comm_rank(across, &ours);
    int opposite = ranks / 2 - 1 - ours;
    MPI_Sendrecv(&ours, 1, MPI_INT, opposite, 0, &theirs, 1, MPI_INT, MPI_ANY_SOURCE, 0, across,
                 &status);
    CHECK(theirs == opposite && status.MPI_SOURCE == opposite);
    MPI_Comm_free(&across), MPI_Comm_free(&half);
}

static int was_cancelled(MPI_Request *request) {
    MPI_Status status;
    int cancelled;
    MPI_Cancel(request);
    MPI_Wait(request, &status);
    MPI_Test_cancelled(&status, &cancelled);
    return cancelled;
}

static void a_cancelled_send_is_never_received(void) {
    MPI_Request request;
    int value;
    MPI_Issend(&(int){1}, 1, MPI_INT, next, 0, WORLD, &request);
    CHECK(was_cancelled(&request));
    MPI_Barrier(WORLD);
    MPI_Sendrecv(&(int){2}, 1, MPI_INT, next, 0, &value, 1, MPI_INT, previous, 0, WORLD,
                 MPI_STATUS_IGNORE);
    CHECK(value == 2);
}

/* Of two messages with one tag, a receive that is all alone gets the first, whatever follows it. */
static void a_lone_receive_keeps_its_turn(void) {
    MPI_Datatype gaps = every_other_int(2);
    for (int round = 0; round < 600; round++) {
        int first = -1, second[3] = {-1}, sent[] = {round, ~round, 0};
        MPI_Request lone, other;
        MPI_Message message;
        MPI_Status status;
        if (rank % 2) {
            MPI_Recv(NULL, 0, MPI_INT, partner, 1, WORLD, MPI_STATUS_IGNORE);
            MPI_Send(sent, 1, MPI_INT, partner, 0, WORLD);
            MPI_Send(sent + 1, 2, MPI_INT, partner, 0, WORLD);
            continue;
        }
        MPI_Irecv(&first, 1, MPI_INT, partner, 0, WORLD, &lone);
        MPI_Send(NULL, 0, MPI_INT, partner, 1, WORLD);
        switch (round % 6) {
        case 0: MPI_Irecv(second, 2, MPI_INT, partner, 0, WORLD, &other); break;
        case 1: MPI_Irecv(second, 1, gaps, partner, 0, WORLD, &other); break;
        case 2:
            MPI_Mprobe(partner, 0, WORLD, &message, &status);
            MPI_Imrecv(second, 2, MPI_INT, &message, &other);
            break;
        case 3: MPI_Request_free(&lone); break;
        case 4: MPI_Wait(&lone, MPI_STATUS_IGNORE); break;
        }
        if (round % 6 < 3) MPI_Wait(&other, &status);
        else MPI_Recv(second, 2, MPI_INT, partner, 0, WORLD, &status);
        MPI_Wait(&lone, MPI_STATUS_IGNORE);
        CHECK(first == round && second[0] == ~round && bytes_in(&status) == 2 * sizeof first);
    }
    MPI_Type_free(&gaps);
}

static void a_matched_message_from_oneself_arrives_at_once(void) {
    MPI_Request requests[2];
    MPI_Message message;
    int sent = 5, value = 0;
    MPI_Issend(&sent, 1, MPI_INT, rank, 0, WORLD, &requests[0]);
    MPI_Mprobe(rank, 0, WORLD, &message, MPI_STATUS_IGNORE);
    MPI_Imrecv(&value, 1, MPI_INT, &message, &requests[1]);
    CHECK(value == sent);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
}

static void persistent_requests_of_each_mode_start_again_after_a_cancel(void) {
    enum { LENGTH = 50000, ROOM = 2 * (LENGTH * sizeof(int) + MPI_BSEND_OVERHEAD) };
    static int out[2 * LENGTH], in[LENGTH];
    static char attached[ROOM];
    __typeof__(MPI_Send_init) *modes[] = {MPI_Send_init, MPI_Bsend_init, MPI_Ssend_init,
                                          MPI_Rsend_init};
    MPI_Buffer_attach(attached, ROOM);
    for (int mode = 0; mode < 2 * COUNT(modes); mode++) {
        int length = mode % 2 ? LENGTH : 1;
        MPI_Datatype type = every_other_int(length);
        MPI_Request requests[2];
        MPI_Recv_init(in, length, MPI_INT, previous, 0, WORLD, &requests[0]);
        modes[mode / 2](out, 1, type, next, 0, WORLD, &requests[1]);
        MPI_Type_free(&type);
        MPI_Start(&requests[0]);
        CHECK(was_cancelled(&requests[0]));
        for (int round = 0; round < 3; round++) {
            MPI_Status statuses[2];
            int cancelled;
            for (int i = 0; i < length; i++) out[2 * i] = i + round + mode;
            MPI_Start(&requests[0]);
            MPI_Barrier(WORLD);
            MPI_Start(&requests[1]);
            MPI_Waitall(2, requests, statuses);
            MPI_Test_cancelled(&statuses[0], &cancelled);
            CHECK(!cancelled && statuses[0].MPI_SOURCE == previous);
            for (int i = 0; i < length; i++) CHECK(in[i] == i + round + mode);
        }
        MPI_Request_free(&requests[0]), MPI_Request_free(&requests[1]);
    }
    MPI_Buffer_detach(&(void *){NULL}, &(int){0});
}

static void a_buffered_send_without_room_is_refused(void) {
    enum { LENGTH = 1 << 20, ROOM = LENGTH + MPI_BSEND_OVERHEAD };
    char *attached = malloc(ROOM), *bytes = filled(LENGTH, rank);
    MPI_Buffer_attach(attached, ROOM);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    CHECK(MPI_Bsend(bytes, LENGTH, MPI_BYTE, next, 0, WORLD) == MPI_SUCCESS);
    CHECK(class_of(MPI_Bsend(bytes, LENGTH, MPI_BYTE, next, 0, WORLD)) == MPI_ERR_BUFFER);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
    MPI_Barrier(WORLD);
    MPI_Recv(bytes, LENGTH, MPI_BYTE, previous, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK(holds(bytes, LENGTH, previous));
    MPI_Buffer_detach(&(void *){NULL}, &(int){0});
    free(attached), free(bytes);
}

static void fortran_handles_are_given_back(void) {
    MPI_Fint first[2];
    for (int round = 0; round < 200; round++) {
        MPI_Request others[100], request;
        MPI_Message message;
        /* So that the pool hands out another request in each round. */
        for (int i = 0; i < round / 2; i++) MPI_Irecv(NULL, 0, MPI_INT, rank, 1, WORLD, &others[i]);
        MPI_Send(NULL, 0, MPI_INT, rank, 0, WORLD);
        MPI_Mprobe(rank, 0, WORLD, &message, MPI_STATUS_IGNORE);
        MPI_Fint handles[2] = {MPI_Message_c2f(message)};
        message = MPI_Message_f2c(handles[0]);
        MPI_Imrecv(NULL, 0, MPI_INT, &message, &request);
        handles[1] = MPI_Request_c2f(request);
        CHECK(message == MPI_MESSAGE_NULL && MPI_Request_f2c(handles[1]) == request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        for (int i = 0; i < round / 2; i++) CHECK(was_cancelled(&others[i]));
        if (round == 0) memcpy(first, handles, sizeof first);
        CHECK(!memcmp(first, handles, sizeof first));
    }
}

int main(void) {
    start(MPI_THREAD_SINGLE);
    RUN(records_arrive_field_by_field);
    RUN(a_strided_receive_takes_a_shorter_message_and_cuts_a_longer);
    RUN(a_wait_for_all_ends_at_a_failure_though_another_request_is_pending);
    RUN(any_tag_takes_the_highest_tag_and_nothing_of_a_collective);
    RUN(a_source_across_an_intercommunicator_is_a_rank_of_its_own_group);
    RUN(a_cancelled_send_is_never_received);
    RUN(a_lone_receive_keeps_its_turn);
    RUN(a_matched_message_from_oneself_arrives_at_once);
    RUN(persistent_requests_of_each_mode_start_again_after_a_cancel);
    RUN(a_buffered_send_without_room_is_refused);
    RUN(fortran_handles_are_given_back);
    RUN(a_communicator_beyond_16_bits_keeps_its_messages);
    return finish();
}
