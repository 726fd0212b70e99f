/* The MPI cases of scripts/instructions: mpi WAY FIFO FIFO. Rank 0 sends 8-byte messages to rank 1.
 * The ranks take turns through the two pipes, so that no MPI call waits. Callgrind counts what runs
 * inside `counted`, and ends a sample at `sample_ends`, which prints the sample's name. */
#include <fcntl.h>
#include <mpi.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
#include <valgrind/callgrind.h>

enum { BURST = 64, WARM_UP = 8, SAMPLES = 41, SIZE = 8, DATA = 1, ACKNOWLEDGEMENT = 2 };
static const char PAYLOAD[] = "8 bytes!";
static int rank, peer, from_peer, to_peer, next;
static char buffers[BURST][SIZE];
static MPI_Request requests[BURST];
static int counting;

static void require(int condition, const char *what) {
    if (condition) return;
    fprintf(stderr, "rank %d: %s\n", rank, what);
    MPI_Abort(MPI_COMM_WORLD, 1);
}

__attribute__((noipa)) void counted(void (*work)(void)) {
    work();
    /* Callgrind would not see this function end if it ended in a jump. */
    __asm__ volatile("");
}

__attribute__((noipa)) void sample_ends(const char *way, const char *name) {
    printf("%s/%s/%s %d\n", way, name, rank == 0 ? "sender" : "receiver", BURST);
    fflush(stdout);
}

/* Rank `who` does `work`, while the other sleeps. */
static void turn(int who, int counts, void (*work)(void)) {
    char token = 0;
    if (rank != who) {
        require(read(from_peer, &token, 1) == 1, "the other rank has gone");
        return;
    }
    if (counts && counting) counted(work);
    else work();
    require(write(to_peer, &token, 1) == 1, "the other rank has gone");
}

static void send_one(void) { MPI_Send(PAYLOAD, SIZE, MPI_BYTE, peer, DATA, MPI_COMM_WORLD); }

static void receive_one(void) {
    MPI_Recv(buffers[next], SIZE, MPI_BYTE, peer, DATA, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void post_receives(void) {
    for (int i = 0; i < BURST; i++)
        MPI_Irecv(buffers[i], SIZE, MPI_BYTE, peer, DATA, MPI_COMM_WORLD, &requests[i]);
}

static void send_burst(void) {
    for (int i = 0; i < BURST; i++)
        MPI_Isend(PAYLOAD, SIZE, MPI_BYTE, peer, DATA, MPI_COMM_WORLD, &requests[i]);
    MPI_Waitall(BURST, requests, MPI_STATUSES_IGNORE);
}

static void acknowledge_burst(void) {
    MPI_Waitall(BURST, requests, MPI_STATUSES_IGNORE);
    MPI_Send(NULL, 0, MPI_BYTE, peer, ACKNOWLEDGEMENT, MPI_COMM_WORLD);
}

static void await_acknowledgement(void) {
    MPI_Recv(NULL, 0, MPI_BYTE, peer, ACKNOWLEDGEMENT, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

/* A ping-pong, of which one direction is counted. */
static void blocking(void) {
    for (next = 0; next < BURST; next++) {
        turn(0, 1, send_one);
        turn(1, 1, receive_one);
        turn(1, 0, send_one);
        turn(0, 0, receive_one);
    }
}

static void nonblocking(void) {
    turn(1, 1, post_receives);
    turn(0, 1, send_burst);
    turn(1, 1, acknowledge_burst);
    turn(0, 1, await_acknowledgement);
}

static void measure(const char *way, const char *name, void (*burst)(void)) {
    for (int sample = -WARM_UP; sample < SAMPLES; sample++) {
        memset(buffers, 0, sizeof buffers);
        counting = sample >= 0;
        burst();
        for (int i = 0; rank == 1 && i < BURST; i++)
            require(!memcmp(buffers[i], PAYLOAD, SIZE), "wrong bytes");
        if (counting) sample_ends(way, name);
    }
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    require(argc == 4, "usage: mpi WAY FIFO FIFO");
    peer = 1 - rank;
    from_peer = open(argv[2 + rank], O_RDWR);
    to_peer = open(argv[2 + peer], O_RDWR);
    require(from_peer >= 0 && to_peer >= 0, "cannot open the pipes");
    /* Traffic in both directions earns the rings and widens the windows. */
    for (int round = 0; round < 32; round++) {
        if (rank == round % 2) send_burst(), await_acknowledgement();
        else post_receives(), acknowledge_burst();
    }
    CALLGRIND_START_INSTRUMENTATION;
    measure(argv[1], "blocking", blocking);
    measure(argv[1], "nonblocking", nonblocking);
    CALLGRIND_STOP_INSTRUMENTATION;
    return MPI_Finalize();
}
