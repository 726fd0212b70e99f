/* Point-to-point: send modes, wildcards, probes, cancel, truncation, persistence and datatypes. */
#include "check.h"

/* One for each way that a message can travel: inject, eager, packetized, rendezvous. */
static const int SIZES[] = {0, 8, 1000, 6000, 300000};
enum { LARGEST = 300000 };
static char outgoing[LARGEST], incoming[LARGEST + 1];

typedef int Send(const void *, int, MPI_Datatype, int, int, MPI_Comm);
typedef int Start(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *);

static void every_send_mode_delivers(void) {
    Send *blocking[] = {MPI_Send, MPI_Ssend, MPI_Bsend, MPI_Rsend};
    Start *starting[] = {MPI_Isend, MPI_Issend, MPI_Ibsend, MPI_Irsend};
    int room = 4 * (LARGEST + MPI_BSEND_OVERHEAD);
    void *attached = malloc(room);
    MPI_Buffer_attach(attached, room);
    for (int mode = 0; mode < 8; mode++)
        for (int i = 0; i < COUNT(SIZES); i++) {
            MPI_Request receive, send = MPI_REQUEST_NULL;
            MPI_Status status;
            fill(outgoing, SIZES[i], rank + mode + i);
            MPI_Irecv(incoming, LARGEST, MPI_BYTE, previous, mode, WORLD, &receive);
            MPI_Barrier(WORLD);
            if (mode < 4) blocking[mode](outgoing, SIZES[i], MPI_BYTE, next, mode, WORLD);
            else starting[mode - 4](outgoing, SIZES[i], MPI_BYTE, next, mode, WORLD, &send);
            MPI_Wait(&send, MPI_STATUS_IGNORE);
            MPI_Wait(&receive, &status);
            CHECK(status.MPI_SOURCE == previous && status.MPI_TAG == mode);
            CHECK(bytes_in(&status) == SIZES[i] && holds(incoming, SIZES[i], previous + mode + i));
        }
    MPI_Buffer_detach(&attached, &room);
    free(attached);
}

static void a_synchronous_send_waits_for_its_receive(void) {
    MPI_Request send;
    int value, done;
    MPI_Issend(&rank, 1, MPI_INT, next, 0, WORLD, &send);
    MPI_Probe(previous, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Barrier(WORLD);
    MPI_Test(&send, &done, MPI_STATUS_IGNORE);
    CHECK(!done);
    MPI_Barrier(WORLD);
    MPI_Recv(&value, 1, MPI_INT, previous, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&send, MPI_STATUS_IGNORE);
    CHECK(value == previous);
}

static void a_rank_can_send_to_itself(void) {
    for (int i = 0; i < COUNT(SIZES); i++) {
        fill(outgoing, SIZES[i], i);
        MPI_Sendrecv(outgoing, SIZES[i], MPI_BYTE, rank, 0, incoming, LARGEST, MPI_BYTE, rank, 0,
                     WORLD, MPI_STATUS_IGNORE);
        CHECK(holds(incoming, SIZES[i], i));
    }
}

static void wildcards_keep_each_senders_order(void) {
    enum { EACH = 100 };
    for (int tag = 0; rank != 0 && tag < EACH; tag++) MPI_Send(&rank, 1, MPI_INT, 0, tag, WORLD);
    int *seen = calloc(ranks, sizeof *seen);
    for (int i = 0; rank == 0 && i < EACH * (ranks - 1); i++) {
        MPI_Status status;
        int value;
        MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
        CHECK(value == status.MPI_SOURCE && status.MPI_TAG == seen[value]++);
    }
    free(seen);
}

static void the_oldest_fitting_receive_matches(void) {
    int sources[] = {previous, MPI_ANY_SOURCE, previous, MPI_ANY_SOURCE, previous};
    int tags[] = {5, MPI_ANY_TAG, MPI_ANY_TAG, 5, 5}, values[5];
    MPI_Request receives[5];
    for (int i = 0; i < 5; i++)
        MPI_Irecv(&values[i], 1, MPI_INT, sources[i], tags[i], WORLD, &receives[i]);
    MPI_Barrier(WORLD);
    for (int i = 0; i < 5; i++) MPI_Send(&i, 1, MPI_INT, next, 5, WORLD);
    MPI_Waitall(5, receives, MPI_STATUSES_IGNORE);
    for (int i = 0; i < 5; i++) CHECK(values[i] == i);
}

static void a_probe_tells_the_length_and_takes_nothing(void) {
    for (int i = 0; i < COUNT(SIZES); i++) {
        MPI_Request send;
        MPI_Status status;
        int found;
        fill(outgoing, SIZES[i], rank);
        MPI_Isend(outgoing, SIZES[i], MPI_BYTE, next, i, WORLD, &send);
        MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
        CHECK(status.MPI_SOURCE == previous && status.MPI_TAG == i);
        CHECK(bytes_in(&status) == SIZES[i]);
        MPI_Iprobe(previous, 99, WORLD, &found, &status);
        CHECK(!found);
        MPI_Recv(incoming, SIZES[i], MPI_BYTE, previous, i, WORLD, &status);
        CHECK(holds(incoming, SIZES[i], previous));
        MPI_Wait(&send, MPI_STATUS_IGNORE);
    }
}

static void a_matched_probe_hides_its_message_from_receives(void) {
    for (int i = 0; i < COUNT(SIZES); i++) {
        MPI_Request sends[2];
        MPI_Message message;
        MPI_Status status;
        int later;
        fill(outgoing, SIZES[i], rank);
        MPI_Isend(outgoing, SIZES[i], MPI_BYTE, next, 0, WORLD, &sends[0]);
        MPI_Isend(&rank, 1, MPI_INT, next, 0, WORLD, &sends[1]);
        MPI_Mprobe(previous, 0, WORLD, &message, &status);
        CHECK(bytes_in(&status) == SIZES[i]);
        MPI_Recv(&later, 1, MPI_INT, previous, 0, WORLD, &status);
        MPI_Mrecv(incoming, LARGEST, MPI_BYTE, &message, &status);
        CHECK(later == previous && bytes_in(&status) == SIZES[i]);
        CHECK(holds(incoming, SIZES[i], previous));
        MPI_Waitall(2, sends, MPI_STATUSES_IGNORE);
    }
}

static void a_cancelled_receive_takes_no_message(void) {
    MPI_Request receives[2];
    MPI_Status status;
    int values[2] = {-1, -1}, cancelled;
    for (int i = 0; i < 2; i++) MPI_Irecv(&values[i], 1, MPI_INT, previous, 0, WORLD, &receives[i]);
    MPI_Cancel(&receives[0]);
    MPI_Wait(&receives[0], &status);
    MPI_Test_cancelled(&status, &cancelled);
    CHECK(cancelled);
    MPI_Barrier(WORLD);
    MPI_Ssend(&rank, 1, MPI_INT, next, 0, WORLD);
    MPI_Barrier(WORLD);
    MPI_Cancel(&receives[1]);
    MPI_Wait(&receives[1], &status);
    MPI_Test_cancelled(&status, &cancelled);
    CHECK(!cancelled && values[0] == -1 && values[1] == previous);
}

static void a_long_message_fills_the_buffer_and_no_more(void) {
    MPI_Comm forgiving;
    MPI_Comm_dup(WORLD, &forgiving);
    MPI_Comm_set_errhandler(forgiving, MPI_ERRORS_RETURN);
    for (int i = 1; i < COUNT(SIZES); i++) {
        MPI_Request sends[2];
        int room = SIZES[i] / 2, kind;
        fill(outgoing, SIZES[i], rank);
        memset(incoming, 0, sizeof incoming);
        for (int n = 0; n < 2; n++)
            MPI_Isend(outgoing, SIZES[i], MPI_BYTE, next, 0, forgiving, &sends[n]);
        int error = MPI_Recv(incoming, room, MPI_BYTE, previous, 0, forgiving, MPI_STATUS_IGNORE);
        MPI_Error_class(error, &kind);
        CHECK(kind == MPI_ERR_TRUNCATE && holds(incoming, room, previous));
        for (int at = room; at <= SIZES[i]; at++) CHECK(incoming[at] == 0);
        error = MPI_Recv(incoming, SIZES[i], MPI_BYTE, previous, 0, forgiving, MPI_STATUS_IGNORE);
        CHECK(error == MPI_SUCCESS && holds(incoming, SIZES[i], previous));
        CHECK(MPI_Waitall(2, sends, MPI_STATUSES_IGNORE) == MPI_SUCCESS);
    }
    MPI_Comm_free(&forgiving);
}

static void a_persistent_request_sends_the_bytes_of_each_start(void) {
    for (int i = 0; i < COUNT(SIZES); i++) {
        MPI_Request pair[2];
        MPI_Recv_init(incoming, SIZES[i], MPI_BYTE, previous, 0, WORLD, &pair[0]);
        MPI_Send_init(outgoing, SIZES[i], MPI_BYTE, next, 0, WORLD, &pair[1]);
        for (int round = 0; round < 5; round++) {
            fill(outgoing, SIZES[i], rank + round);
            MPI_Startall(2, pair);
            MPI_Waitall(2, pair, MPI_STATUSES_IGNORE);
            CHECK(holds(incoming, SIZES[i], previous + round));
        }
        MPI_Request_free(&pair[0]);
        MPI_Request_free(&pair[1]);
    }
}

/* Long blocks reach us as scatter lists, and short ones packed. */
static void strided_data_lands_in_its_blocks_alone(void) {
    static const int shapes[][2] = {{4, 3}, {5000, 8}, {3, 30000}, {16, 4096}};
    for (int i = 0; i < COUNT(shapes); i++) {
        int blocks = shapes[i][0], length = shapes[i][1];
        MPI_Datatype sparse, sparser;
        MPI_Type_vector(blocks, length, 2 * length, MPI_BYTE, &sparse);
        MPI_Type_vector(blocks, length, 3 * length, MPI_BYTE, &sparser);
        MPI_Type_commit(&sparse);
        MPI_Type_commit(&sparser);
        fill(outgoing, LARGEST, rank);
        memset(incoming, 0, sizeof incoming);
        MPI_Sendrecv(outgoing, 1, sparse, next, 0, incoming, 1, sparser, previous, 0, WORLD,
                     MPI_STATUS_IGNORE);
        for (int at = 0; at < 3 * blocks * length; at++) {
            int block = at / (3 * length), within = at % (3 * length);
            char sent = byte_at(2 * block * length + within, previous);
            CHECK(incoming[at] == (within < length ? sent : 0));
        }
        MPI_Type_free(&sparse);
        MPI_Type_free(&sparser);
    }
}

int main(void) {
    start(MPI_THREAD_SINGLE);
    RUN(every_send_mode_delivers);
    RUN(a_synchronous_send_waits_for_its_receive);
    RUN(a_rank_can_send_to_itself);
    RUN(wildcards_keep_each_senders_order);
    RUN(the_oldest_fitting_receive_matches);
    RUN(a_probe_tells_the_length_and_takes_nothing);
    RUN(a_matched_probe_hides_its_message_from_receives);
    RUN(a_cancelled_receive_takes_no_message);
    RUN(a_long_message_fills_the_buffer_and_no_more);
    RUN(a_persistent_request_sends_the_bytes_of_each_start);
    RUN(strided_data_lands_in_its_blocks_alone);
    return finish();
}
