/* The conformance suite's scenarios for regions and registers, through the C interface. */
#include "pair.h"

#define WHOLE(bytes, count) &SIZED(prepost_buffer, .data = bytes, .len = count)

enum { KEY = 9, LEN = 400000, BOTH = PREPOST_READ | PREPOST_WRITE };

static prepost_place *at(uint64_t key, uint64_t offset) {
    static prepost_place place;
    place = SIZED(prepost_place, .peer = peer, .key = key, .offset = offset);
    return &place;
}

/* The leader opens a region, and the follower plays on it. The leader then has it back. */
static unsigned char *with_region(int rights, void (*follow)(void)) {
    unsigned char *region = calloc(LEN, 1);
    uint64_t key = KEY;
    if (leads) {
        OK(prepost_register(ep, region, LEN, rights, &key));
        FAILS(prepost_register(ep, region, LEN, rights, &key), PREPOST_INVALID, "key 9");
    }
    meet();
    if (!leads) follow();
    meet();
    if (leads) OK(prepost_deregister(ep, KEY, PATIENCE));
    FAILS(prepost_deregister(ep, KEY, PATIENCE), PREPOST_INVALID, "no region");
    meet();
    if (!leads) FAILS(prepost_put(ep, at(KEY, 0), "", 1, PATIENCE), PREPOST_REFUSED, "no region");
    return region;
}

static void copy_both_ways(void) {
    for (size_t len = 3; len <= 300000; len *= 10) {
        unsigned char *out = pattern(len, len), *in = malloc(len);
        OK(prepost_put(ep, at(KEY, 5), out, len, PREPOST_FOREVER));
        STARTED(prepost_start_get(ep, at(KEY, 5), WHOLE(in, len), in, NULL));
        REQUIRE(next_completion().context == in && is_pattern(in, len, len));
        memset(in, 0, len);
        STARTED(prepost_start_put(ep, at(KEY, 6), WHOLE(out, len), out, NULL));
        REQUIRE(next_completion().context == out);
        OK(prepost_get(ep, at(KEY, 6), in, len, PATIENCE));
        REQUIRE(is_pattern(in, len, len));
        free(out), free(in);
    }
}

static void puts_and_gets_touch_their_range_and_no_more(void) {
    unsigned char *region = with_region(BOTH, copy_both_ways);
    REQUIRE(!leads || (!region[4] && is_pattern(region + 6, 300000, 300000) && !region[300006]));
    free(region);
}

static void overstep(void) {
    char bytes[8] = "changed";
    FAILS(prepost_put(ep, at(KEY, 0), bytes, 8, PATIENCE), PREPOST_REFUSED, "rights");
    FAILS(prepost_get(ep, at(KEY, LEN - 7), bytes, 8, PATIENCE), PREPOST_REFUSED, "outside");
    FAILS(prepost_fetch(ep, at(KEY, 0), PREPOST_SUM, 1, NULL, PATIENCE), PREPOST_REFUSED, "rights");
    while (prepost_try_put(ep, at(KEY, 0), bytes, 8) == PREPOST_WOULD_BLOCK) prepost_progress(ep);
    FAILS(prepost_flush(ep, peer, PATIENCE), PREPOST_REFUSED, "rights");
    prepost_request flush;
    STARTED(prepost_start_flush(ep, peer, NULL, &flush));
    OK(prepost_wait(ep, flush, NULL, PATIENCE));
    REQUIRE(!strcmp(bytes, "changed"));
}

static void a_refused_operation_says_why_and_touches_nothing(void) {
    unsigned char *region = with_region(PREPOST_READ, overstep);
    REQUIRE(region[0] == 0);
    free(region);
}

static void apply(int operation, int element, const void *operand, const void *comparand,
                  void *old) {
    prepost_atomic atomic = SIZED(prepost_atomic, operation, element, 1, operand, comparand, old);
    STARTED(prepost_start_atomic(ep, at(KEY, 16), &atomic, NULL, NULL));
    REQUIRE(next_completion().status == PREPOST_OK);
}

static void update(void) {
    /* What each operation makes of 6, with the operand 3 and the comparand 5. */
    static const int32_t made[] = {3, 6, 9, 18, 1, 1, 0, 7, 2, 5, 6, 3, 6, 3, 3, 3, 6, 6, 3};
    for (int operation = PREPOST_MIN; operation <= PREPOST_MASKED_SWAP; operation++) {
        int32_t six = 6, three = 3, five = 5, old, now;
        apply(PREPOST_STORE, PREPOST_INT32, &six, NULL, NULL);
        apply(operation, PREPOST_INT32, &three, operation > PREPOST_STORE ? &five : NULL, &old);
        apply(PREPOST_LOAD, PREPOST_INT32, NULL, NULL, &now);
        REQUIRE(old == 6 && now == made[operation]);
    }
    static const size_t sizes[] = {1, 1, 2, 2, 4, 4, 8, 8, 16, 16, 4, 8, 8, 16};
    for (int element = PREPOST_INT8; element <= PREPOST_COMPLEX_DOUBLE; element++) {
        unsigned char *value = pattern(element, sizes[element]), *now = calloc(sizes[element], 1);
        apply(PREPOST_STORE, element, value, NULL, NULL);
        apply(PREPOST_LOAD, element, NULL, NULL, now);
        REQUIRE(is_pattern(now, element, sizes[element]));
        free(value), free(now);
    }
    double halves[2] = {0.5, 0};
    apply(PREPOST_STORE, PREPOST_DOUBLE, halves, NULL, NULL);
    apply(PREPOST_SUM, PREPOST_DOUBLE, halves, NULL, NULL);
    apply(PREPOST_LOAD, PREPOST_DOUBLE, NULL, NULL, halves + 1);
    REQUIRE(halves[1] == 1.0);

    uint64_t forty = 40, old;
    while (prepost_try_put(ep, at(KEY, 0), &forty, 8) == PREPOST_WOULD_BLOCK) prepost_progress(ep);
    OK(prepost_fetch(ep, at(KEY, 0), PREPOST_SUM, 2, &old, PATIENCE));
    REQUIRE(old == 40);
    OK(prepost_compare_swap(ep, at(KEY, 0), 41, 0, NULL, PATIENCE));
    OK(prepost_compare_swap(ep, at(KEY, 0), 42, 43, &old, PATIENCE));
    REQUIRE(old == 42);
}

static void atomics_and_short_copies_take_effect_in_order(void) {
    unsigned char *region = with_region(BOTH, update);
    REQUIRE(!leads || *(uint64_t *)region == 43);
    free(region);
}

static void registers_can_be_written_and_read_back(void) {
    uint64_t value;
    OK(prepost_write_register(ep, peer, "scratch", 7 + leads, PATIENCE));
    OK(prepost_read_register(ep, peer, " Scratch ", &value, PATIENCE));
    REQUIRE(value == 7u + leads);
    FAILS(prepost_write_register(ep, peer, "polls", 0, PATIENCE), PREPOST_REFUSED, "read-only");
    FAILS(prepost_read_register(ep, peer, "none", &value, PATIENCE), PREPOST_INVALID, "reg list");
}

static void the_death_of_the_target_ends_every_operation(void) {
    uint64_t word = 0, key = KEY;
    OK(prepost_register(ep, &word, sizeof word, BOTH, &key));
    meet();
    if (leads) OK(prepost_put(ep, at(KEY, 0), &key, 8, PATIENCE));
    meet();
    if (!leads) raise(SIGKILL);
    REQUIRE(read(line, &key, 1) <= 0);
    line = -1;
    STARTED(prepost_start_get(ep, at(KEY, 0), WHOLE(&key, 8), NULL, NULL));
    REQUIRE(next_completion().status == PREPOST_PEER_FAILED);
    FAILS(prepost_flush(ep, peer, PATIENCE), PREPOST_PEER_FAILED, "peer 0");
    OK(prepost_deregister(ep, KEY, PATIENCE));
}

int main(int argc, char **argv) {
    static const scenario all[] = {
        SCENARIO(puts_and_gets_touch_their_range_and_no_more),
        SCENARIO(a_refused_operation_says_why_and_touches_nothing),
        SCENARIO(atomics_and_short_copies_take_effect_in_order),
        SCENARIO(registers_can_be_written_and_read_back),
        SCENARIO(the_death_of_the_target_ends_every_operation),
    };
    return play(argc, argv, all, COUNT(all));
}
