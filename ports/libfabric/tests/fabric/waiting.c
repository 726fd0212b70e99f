/* Blocking reads, threads, endpoints that nobody polls, and a peer that closes or dies. */
#include "check.h"
#include <pthread.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { FOREVER = -1, THREADS = 4, EACH = 200 };

static double seconds(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static void a_wait_with_nothing_to_come_sleeps_until_its_time_is_up(void) {
    struct fi_cq_tagged_entry entry;
    EQUAL(fi_cq_sread(a.cq, &entry, 1, NULL, 10), -FI_EAGAIN);
    double began = seconds(CLOCK_MONOTONIC), used = seconds(CLOCK_THREAD_CPUTIME_ID);
    EQUAL(fi_cq_sread(a.cq, &entry, 1, NULL, 200), -FI_EAGAIN);
    EQUAL(fi_cntr_wait(a.counter, 1, 200), -FI_ETIMEDOUT);
    CHECK(seconds(CLOCK_MONOTONIC) - began >= 0.4);
    CHECK(seconds(CLOCK_THREAD_CPUTIME_ID) - used < 0.2);
}

static void counters_can_be_set_and_raised(void) {
    OK(fi_cntr_set(a.counter, 40) | fi_cntr_add(a.counter, 2));
    OK(fi_cntr_seterr(a.counter, 5) | fi_cntr_adderr(a.counter, 1));
    OK(fi_cntr_wait(a.counter, 42, 0));
    CHECK(fi_cntr_read(a.counter) == 42 && fi_cntr_readerr(a.counter) == 6);
}

static void *signal_soon(void *cq) {
    usleep(20000);
    OK(fi_cq_signal(cq));
    return NULL;
}

static void a_signal_ends_a_blocking_read(void) {
    struct fi_cq_tagged_entry entry;
    pthread_t thread;
    OK(pthread_create(&thread, NULL, signal_soon, a.cq));
    EQUAL(fi_cq_sread(a.cq, &entry, 1, NULL, FOREVER), -FI_EAGAIN);
    OK(pthread_join(thread, NULL));
}

static void *send_many(void *tag) {
    static int numbers[THREADS][EACH];
    for (int i = 0; i < EACH; i++) {
        numbers[(long)tag][i] = i;
        OK(fi_tsend(a.ep, &numbers[(long)tag][i], sizeof i, NULL, b.address, (long)tag, NULL));
    }
    OK(fi_cntr_wait(a.counter, THREADS * EACH, FOREVER));
    return NULL;
}

static void threads_share_an_endpoint_while_another_blocks(void) {
    pthread_t threads[THREADS];
    int seen[THREADS] = {0}, number;
    for (long i = 0; i < THREADS; i++) OK(pthread_create(&threads[i], NULL, send_many, (void *)i));
    for (int i = 0; i < THREADS * EACH; i++) {
        struct fi_cq_tagged_entry entry;
        OK(fi_trecv(b.ep, &number, sizeof number, NULL, a.address, 0, ~0ull, NULL));
        EQUAL(fi_cq_sread(b.cq, &entry, 1, NULL, FOREVER), 1);
        EQUAL(number, seen[entry.tag]++);
    }
    for (int i = 0; i < THREADS; i++) OK(pthread_join(threads[i], NULL));
}

static void waiting_on_one_domain_moves_the_endpoints_of_another(void) {
    Apart peer = open_apart(FI_THREAD_SAFE);
    struct fi_cq_tagged_entry entry;
    struct fi_msg message = {.addr = peer.side.address};
    OK(fi_sendmsg(a.ep, &message, FI_DELIVERY_COMPLETE));
    EQUAL(fi_cq_sread(a.cq, &entry, 1, NULL, FOREVER), 1);
    OK(fi_sendmsg(a.ep, &message, FI_DELIVERY_COMPLETE));
    while (fi_cq_read(a.cq, &entry, 1) != 1) continue;
    close_apart(peer);
}

static void a_peer_that_has_closed_just_sends_nothing(void) {
    struct fi_msg_tagged peek = {.addr = b.address, .context = CONTEXT(3)};
    settle();
    OK(fi_trecv(a.ep, NULL, 0, NULL, b.address, 0, 0, CONTEXT(1)));
    close_side(&b);
    for (int turn = 0; turn < 50; turn++) {
        EQUAL(fi_cq_sread(a.cq, &(struct fi_cq_tagged_entry){0}, 1, NULL, 2), -FI_EAGAIN);
        OK(fi_trecvmsg(a.ep, &peek, FI_PEEK | (turn % 2 ? FI_CLAIM : 0)));
        expect(a, 3, FI_ENOMSG);
    }
    OK(fi_recv(a.ep, NULL, 0, NULL, b.address, CONTEXT(2)));
    OK(fi_cancel(&a.ep->fid, CONTEXT(2)));
    expect(a, 2, FI_ECANCELED);
    OK(fi_cancel(&a.ep->fid, CONTEXT(1)));
    expect(a, 1, FI_ECANCELED);
}

static pid_t victim;
static char victim_name[64];

/* Starts a process that polls an endpoint until it is killed. */
static void start_victim(void) {
    int ends[2];
    OK(pipe(ends));
    if ((victim = fork()) == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        set_up((Options){0});
        OK(fi_getname(&a.ep->fid, victim_name, &(size_t){sizeof victim_name}));
        EQUAL(write(ends[1], victim_name, sizeof victim_name), sizeof victim_name);
        for (;;) fi_cq_sread(a.cq, &(struct fi_cq_tagged_entry){0}, 1, NULL, FOREVER);
    }
    close(ends[1]);
    EQUAL(read(ends[0], victim_name, sizeof victim_name), sizeof victim_name);
}

static void a_dead_peer_fails_its_own_operations_and_no_others(void) {
    static char large[1 << 20];
    char text[200];
    fi_addr_t doomed;
    int failed = 0;
    EQUAL(fi_av_insert(av, victim_name, 1, &doomed, 0, NULL), 1);
    OK(fi_trecv(a.ep, NULL, 0, NULL, doomed, 1, 0, CONTEXT(1)));
    OK(fi_tsend(a.ep, large, sizeof large, NULL, doomed, 2, CONTEXT(2)));
    OK(fi_trecv(a.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 1, 0, CONTEXT(3)));
    OK(fi_tsendmsg(a.ep, &(struct fi_msg_tagged){.addr = doomed}, FI_DELIVERY_COMPLETE));
    expect(a, 0, 0);
    OK(kill(victim, SIGKILL));
    EQUAL(waitpid(victim, NULL, 0), victim);

    EQUAL(fi_cntr_wait(a.counter, 100, FOREVER), -FI_EAVAIL);
    for (int i = 0; i < 2; i++) {
        struct fi_cq_err_entry entry = next_entry(a);
        EQUAL(entry.err, FI_ECONNRESET);
        CHECK(strstr(fi_cq_strerror(a.cq, entry.prov_errno, entry.err_data, text, 200), "peer 2"));
        failed |= (long)entry.op_context;
    }
    EQUAL(failed, 1 | 2);

    struct fi_cq_err_entry entry = {.err_data = text, .err_data_size = 7};
    OK(fi_tsend(a.ep, NULL, 0, NULL, doomed, 0, CONTEXT(4)));
    EQUAL(fi_cq_sread(a.cq, &(struct fi_cq_tagged_entry){0}, 1, NULL, FOREVER), -FI_EAVAIL);
    EQUAL(fi_cq_readerr(a.cq, &entry, 0), 1);
    CHECK(entry.op_context == CONTEXT(4) && entry.err_data == text && !strcmp(text, "peer 2"));
    EQUAL(fi_tinject(a.ep, NULL, 0, doomed, 0), -FI_ECONNRESET);

    RETRY(fi_tinject(b.ep, NULL, 0, a.address, 1));
    expect(a, 3, 0);
}

int main(void) {
    start_victim();
    RUN(a_dead_peer_fails_its_own_operations_and_no_others);
    RUN(a_wait_with_nothing_to_come_sleeps_until_its_time_is_up);
    RUN(a_peer_that_has_closed_just_sends_nothing);
    RUN(waiting_on_one_domain_moves_the_endpoints_of_another);
    RUN(counters_can_be_set_and_raised);
    RUN(a_signal_ends_a_blocking_read);
    RUN(threads_share_an_endpoint_while_another_blocks, .threading = FI_THREAD_SAFE);
    return passed();
}
