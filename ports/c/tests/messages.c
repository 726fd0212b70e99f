/* The conformance suite's scenarios for messages, through the C interface. */
#include "pair.h"

#include <poll.h>

static prepost_to to(uint64_t tag, uint64_t flags) {
    return SIZED(prepost_to, .peer = peer, .tag = tag, .flags = flags);
}

static prepost_filter from(uint64_t tag) { return SIZED(prepost_filter, .peer = peer, .tag = tag); }

static void send_pattern(uint64_t tag, size_t seed, size_t len) {
    void *bytes = pattern(seed, len);
    OK(prepost_send(ep, peer, tag, bytes, len, PATIENCE));
    free(bytes);
}

static void expect(prepost_filter filter, size_t seed, size_t len) {
    void *bytes = pattern(seed + 1, len);
    prepost_envelope got = {.size = sizeof got};
    OK(prepost_recv_matching(ep, &filter, bytes, len, &got, PATIENCE));
    REQUIRE(got.len == len && got.peer == peer && is_pattern(bytes, seed, len));
    free(bytes);
}

/* Callbacks that are ready, and finish, only when they have been asked a few times. */
typedef struct {
    unsigned char *bytes;
    int asked, polled;
} walker;

static void pack(void *it, size_t at, void *frame, size_t len) {
    memcpy(frame, ((walker *)it)->bytes + at, len);
}

static void unpack(void *it, size_t at, const void *frame, size_t len) {
    memcpy(((walker *)it)->bytes + at, frame, len);
}

static bool prepare(void *it, size_t at, size_t len) {
    (void)at, (void)len;
    return ++((walker *)it)->asked > 2;
}

static prepost_status settle(void *it) {
    return ++((walker *)it)->polled > 2 ? PREPOST_OK : PREPOST_STARTED;
}

static const prepost_packing PACKING = {sizeof PACKING, pack, unpack, prepare, settle};

enum { BLOCKING, TIMED, PLAIN, WHOLE, PIECES, PACKED, SPECIAL, WAYS };

static prepost_buffer describe(int way, walker *state, struct iovec *pieces, size_t len) {
    pieces[0] = (struct iovec){state->bytes, len / 3};
    pieces[1] = (struct iovec){NULL, 0};
    pieces[2] = (struct iovec){len ? state->bytes + len / 3 : NULL, len - len / 3};
    if (way == PIECES) return SIZED(prepost_buffer, .pieces = pieces, .piece_count = 3);
    if (way == PACKED)
        return SIZED(prepost_buffer, .len = len, .packing = &PACKING, .state = state);
    return SIZED(prepost_buffer, .data = state->bytes, .len = len);
}

static void send_by(int way, uint64_t tag, size_t len) {
    walker state = {pattern(tag, len), 0, 0};
    struct iovec pieces[3];
    prepost_buffer buffer = describe(way, &state, pieces, len);
    prepost_to plain = to(tag, 0);
    prepost_request request;
    prepost_status status;
    if (way == BLOCKING) OK(prepost_send(ep, peer, tag, state.bytes, len, PREPOST_FOREVER));
    else if (way == TIMED) OK(prepost_send_to(ep, &plain, state.bytes, len, PATIENCE));
    else if (way == PLAIN)
        finish(prepost_start_send(ep, peer, tag, state.bytes, len, NULL, &request), &request);
    else if (way != SPECIAL)
        finish(prepost_start_send_to(ep, &plain, &buffer, NULL, &request), &request);
    else if (len <= 1024) {
        while ((status = prepost_try_send(ep, &plain, state.bytes, len)) == PREPOST_WOULD_BLOCK)
            prepost_park(ep, MOMENT);
        OK(status);
    } else {
        void *shared;
        OK(prepost_alloc_shared(len, &shared));
        OK(prepost_send(ep, peer, tag, memcpy(shared, state.bytes, len), len, PREPOST_FOREVER));
        OK(prepost_free_shared(shared));
    }
    REQUIRE(way != PACKED || state.polled > 2);
    free(state.bytes);
}

static void receive_by(int way, uint64_t tag, size_t len) {
    walker state = {pattern(tag + 1, len), 0, 0};
    struct iovec pieces[3];
    prepost_buffer buffer = describe(way, &state, pieces, len);
    prepost_filter filter = from(tag);
    prepost_envelope got = {.size = sizeof got};
    if (way <= TIMED) {
        OK(prepost_recv(ep, peer, tag, state.bytes, len, &got, way ? PATIENCE : PREPOST_FOREVER));
        REQUIRE(got.peer == peer && got.tag == tag && got.len == len && got.flags == 0);
    } else {
        STARTED(way == PLAIN     ? prepost_start_recv(ep, peer, tag, state.bytes, len, &state, NULL)
                : way == SPECIAL ? prepost_start_recv_lent(ep, &filter, &state, NULL)
                                 : prepost_start_recv_matching(ep, &filter, &buffer, &state, NULL));
        prepost_completion done = next_completion();
        REQUIRE(done.status == PREPOST_OK && done.context == &state);
        REQUIRE(done.flags == (PREPOST_MATCHED | (way == SPECIAL ? PREPOST_LENT : 0)));
        REQUIRE(done.peer == peer && done.tag == tag && done.len == len);
        if (way == SPECIAL) {
            if (len) memcpy(state.bytes, done.payload, len);
            OK(prepost_release(ep, done.request));
            FAILS(prepost_release(ep, done.request), PREPOST_INVALID, "has had it back");
        }
    }
    REQUIRE(is_pattern(state.bytes, tag, len));
    free(state.bytes);
}

static void every_way_to_send_meets_every_way_to_receive(void) {
    static const size_t lengths[] = {0, 1, 25, 1024, 8193, 65536, 65537, 300000};
    uint64_t tag = 0;
    for (size_t i = 0; i < COUNT(lengths); i++)
        for (int way = 0; way < WAYS * WAYS; way++)
            (leads ? receive_by : send_by)(leads ? way % WAYS : way / WAYS, tag++, lengths[i]);
}

static void a_long_message_fills_a_short_buffer_and_no_more(void) {
    for (size_t len = 10; len <= 1000000; len *= 10) {
        unsigned char *bytes = pattern(0, len / 2);
        if (leads) {
            FAILS(prepost_recv(ep, peer, 1, bytes, len / 2, NULL, PATIENCE), PREPOST_TRUNCATED,
                  "cut");
            REQUIRE(is_pattern(bytes, 1, len / 2));
            STARTED(prepost_start_recv(ep, peer, 1, bytes, len / 2, NULL, NULL));
            prepost_completion done = next_completion();
            REQUIRE(done.status == PREPOST_TRUNCATED && done.len == len);
            REQUIRE(strstr(done.message, "cut") && is_pattern(bytes, 2, len / 2));
        } else {
            send_pattern(1, 1, len), send_pattern(1, 2, len);
        }
        free(bytes);
    }
}

static void one_buffer_takes_message_after_message(void) {
    static const size_t lengths[] = {5, 0, 3000, 70000}, offsets[] = {0, 8, 16, 3016};
    unsigned char *room = malloc(73100);
    prepost_filter any = SIZED(prepost_filter, .peer = PREPOST_ANY_PEER, .ignore = UINT64_MAX);
    prepost_request whole;
    if (leads) STARTED(prepost_start_recv_many(ep, &any, room, 73100, 100, room, &whole));
    for (size_t i = 0; i < COUNT(lengths); i++) {
        if (!leads) {
            send_pattern(i, i, lengths[i]);
            continue;
        }
        prepost_completion done = next_completion();
        REQUIRE(done.flags == (PREPOST_MATCHED | PREPOST_PART) && done.request == whole);
        REQUIRE(done.context == room && done.tag == i && done.payload == room + offsets[i]);
        REQUIRE(is_pattern(done.payload, i, lengths[i]));
    }
    if (leads) OK(prepost_wait(ep, whole, NULL, PATIENCE));
    free(room);
}

static void messages_match_in_the_order_sent_whatever_their_size(void) {
    enum { MESSAGES = 40 };
    unsigned char *bytes[MESSAGES];
    prepost_completion done[MESSAGES] = {{.size = sizeof *done}};
    int open = 0;
    if (leads) meet();
    for (size_t i = 0; i < MESSAGES; i++) {
        size_t len = (size_t)1 << i * 7 % 19;
        bytes[i] = pattern(leads ? 99 : i, len);
        open += leads ? prepost_start_recv(ep, peer, 3, bytes[i], len, &bytes[i], NULL)
                      : prepost_start_send(ep, peer, 3, bytes[i], len, &bytes[i], NULL);
    }
    if (!leads) meet();
    for (int count; open > 0; open -= count) {
        REQUIRE((count = prepost_wait_any(ep, done, MESSAGES, PATIENCE)) > 0);
        for (int n = 0; n < count; n++) {
            size_t i = (unsigned char **)done[n].context - bytes;
            REQUIRE(done[n].status == PREPOST_OK &&
                    is_pattern(bytes[i], i, (size_t)1 << i * 7 % 19));
        }
    }
    for (size_t i = 0; i < MESSAGES; i++) free(bytes[i]);
}

static void filters_select_by_tag_mask_and_source(void) {
    if (!leads) {
        prepost_to untagged = to(0, PREPOST_UNTAGGED | PREPOST_WITH_DATA);
        untagged.data = 77;
        OK(prepost_send_to(ep, &untagged, NULL, 0, PATIENCE));
        send_pattern(0x10, 1, 8), send_pattern(0x21, 2, 8), send_pattern(UINT64_MAX, 3, 8);
        return;
    }
    prepost_address address;
    prepost_peer myself;
    OK(prepost_own_address(ep, &address));
    OK(prepost_insert(ep, &address, &myself));
    expect(from(UINT64_MAX), 3, 8);
    REQUIRE(prepost_recv(ep, myself, 0x10, NULL, 0, NULL, MOMENT) == PREPOST_TIMED_OUT);
    expect(SIZED(prepost_filter, .peer = peer, .tag = 0x20, .ignore = 0xf), 2, 8);
    expect(SIZED(prepost_filter, .peer = PREPOST_ANY_PEER, .ignore = UINT64_MAX), 1, 8);
    prepost_filter untagged = SIZED(prepost_filter, .peer = peer, .flags = PREPOST_UNTAGGED);
    prepost_envelope got = {.size = sizeof got};
    OK(prepost_recv_matching(ep, &untagged, NULL, 0, &got, PATIENCE));
    REQUIRE(got.flags == PREPOST_WITH_DATA && got.data == 77);
}

static void a_claimed_message_is_kept_for_its_claim(void) {
    for (size_t len = 8; len <= 1000000; len *= 100) {
        if (!leads) {
            void *bytes = pattern(1, len);
            prepost_request requests[2];
            prepost_status first = prepost_start_send(ep, peer, 5, bytes, len, NULL, &requests[0]);
            prepost_status second = prepost_start_send(ep, peer, 5, bytes, len, NULL, &requests[1]);
            send_pattern(5, 2, 4);
            finish(first, &requests[0]), finish(second, &requests[1]);
            free(bytes);
            continue;
        }
        prepost_filter filter = from(5), claimed = SIZED(prepost_filter, .flags = PREPOST_CLAIMED);
        prepost_envelope got = {.size = sizeof got};
        uint64_t unwanted;
        while (prepost_probe(ep, &filter, &got) == PREPOST_NOTHING) prepost_park(ep, MOMENT);
        REQUIRE(got.len == len && got.tag == 5);
        OK(prepost_claim(ep, &filter, NULL, &claimed.claim));
        while (prepost_claim(ep, &filter, &got, &unwanted) == PREPOST_NOTHING)
            prepost_park(ep, MOMENT);
        expect(filter, 2, 4);
        expect(claimed, 1, len);
        FAILS(prepost_recv_matching(ep, &claimed, NULL, 0, NULL, 0), PREPOST_INVALID, "claim");
        OK(prepost_discard(ep, unwanted));
        FAILS(prepost_discard(ep, unwanted), PREPOST_INVALID, "claim");
    }
}

static void a_send_completes_no_sooner_than_its_level(void) {
    prepost_to delivered = to(1, PREPOST_UNTIL_DELIVERED), matched = to(2, PREPOST_UNTIL_MATCHED);
    prepost_buffer empty = {.size = sizeof empty};
    prepost_request first, second;
    char token = 0;
    if (leads) {
        /* No poll until the sender has looked. */
        REQUIRE(read(line, &token, 1) == 1);
        meet();
        expect(from(1), 0, 0), expect(from(2), 0, 0);
        return;
    }
    STARTED(prepost_start_send_to(ep, &delivered, &empty, NULL, &first));
    STARTED(prepost_start_send_to(ep, &matched, &empty, NULL, &second));
    REQUIRE(prepost_wait(ep, first, NULL, MOMENT) == PREPOST_TIMED_OUT);
    REQUIRE(write(line, &token, 1) == 1);
    OK(prepost_wait(ep, first, NULL, PATIENCE));
    REQUIRE(prepost_wait(ep, second, NULL, MOMENT) == PREPOST_TIMED_OUT);
    meet();
    OK(prepost_wait(ep, second, NULL, PATIENCE));
}

static void a_cancelled_request_takes_and_leaves_nothing(void) {
    prepost_to matched = to(1, PREPOST_UNTIL_MATCHED);
    prepost_buffer empty = {.size = sizeof empty};
    prepost_request request;
    STARTED(leads ? prepost_start_recv(ep, peer, 2, NULL, 0, &request, &request)
                  : prepost_start_send_to(ep, &matched, &empty, &request, &request));
    meet();
    OK(prepost_cancel(ep, request));
    prepost_completion done = next_completion();
    REQUIRE(done.status == PREPOST_CANCELLED && done.context == &request && done.flags == 0);
    FAILS(prepost_cancel(ep, request), PREPOST_INVALID, "has been taken");
    meet();
    if (leads) expect(from(2), 2, 8), expect(from(1), 1, 8);
    else send_pattern(1, 1, 8), send_pattern(2, 2, 8);
}

static void the_settings_decide_the_protocol_and_the_counters_show_it(void) {
    for (size_t len = 8; len < 1000000; len *= 100) {
        if (leads) expect(from(0), 0, len);
        else send_pattern(0, 0, len);
    }
    prepost_counters counted = {.size = sizeof counted};
    OK(prepost_read_counters(ep, &counted));
    REQUIRE((leads ? counted.messages_received : counted.messages_sent) == 3);
    REQUIRE(leads || (counted.eager == 2 && counted.rendezvous == 1 && counted.bytes_sent > 80808));
    REQUIRE(counted.peers_connected == 1 && counted.open_requests == 0);
}

static void a_sleeper_on_the_descriptor_is_woken_by_a_message(void) {
    if (!leads) {
        for (int i = 0; i < 3; i++) usleep(20000), send_pattern(1, 0, 0);
        return;
    }
    struct pollfd watched = {.events = POLLIN};
    prepost_completion done = {.size = sizeof done};
    int woken = 0;
    OK(prepost_descriptor(ep, &watched.fd));
    for (int i = 0, longest; i < 3; i++) {
        STARTED(prepost_start_recv(ep, peer, 1, NULL, 0, NULL, NULL));
        while (prepost_wait_any(ep, &done, 1, 0) == 0) {
            OK(prepost_arm(ep, &longest));
            woken += poll(&watched, 1, longest);
        }
    }
    REQUIRE(woken > 0);
}

static void a_death_fails_open_requests_and_is_one_event(void) {
    prepost_peer_event event = {.size = sizeof event};
    REQUIRE(leads || prepost_send(ep, peer, 1, NULL, 0, PATIENCE) == PREPOST_OK);
    if (leads) {
        expect(from(1), 0, 0);
        OK(prepost_next_peer_event(ep, &event, PATIENCE));
        REQUIRE(event.peer == peer && event.status == PREPOST_OK && !event.message);
        for (int i = 0; i < 2; i++) STARTED(prepost_start_recv(ep, peer, 1, NULL, 0, NULL, NULL));
    }
    meet();
    if (!leads) raise(SIGKILL);
    line = -1;
    OK(prepost_next_peer_event(ep, &event, PATIENCE));
    REQUIRE(event.status == PREPOST_PEER_FAILED && strstr(event.message, "peer 0"));
    prepost_completion done[3] = {{.size = sizeof *done}};
    REQUIRE(prepost_wait_any(ep, done, 3, PATIENCE) == 2);
    for (int i = 0; i < 2; i++)
        REQUIRE(done[i].status == PREPOST_PEER_FAILED && strstr(done[i].message, "peer 0"));
    FAILS(prepost_send(ep, peer, 1, NULL, 0, PATIENCE), PREPOST_PEER_FAILED, "peer 0");
    REQUIRE(prepost_next_peer_event(ep, &event, MOMENT) == PREPOST_NOTHING);
}

int main(int argc, char **argv) {
    static const scenario all[] = {
        SCENARIO(every_way_to_send_meets_every_way_to_receive),
        SCENARIO(a_long_message_fills_a_short_buffer_and_no_more),
        SCENARIO(one_buffer_takes_message_after_message),
        SCENARIO(messages_match_in_the_order_sent_whatever_their_size),
        SCENARIO(filters_select_by_tag_mask_and_source),
        SCENARIO(a_claimed_message_is_kept_for_its_claim),
        SCENARIO(a_send_completes_no_sooner_than_its_level),
        SCENARIO(a_cancelled_request_takes_and_leaves_nothing),
        SCENARIO(the_settings_decide_the_protocol_and_the_counters_show_it),
        SCENARIO(a_sleeper_on_the_descriptor_is_woken_by_a_message),
        SCENARIO(a_death_fails_open_requests_and_is_one_event),
    };
    return play(argc, argv, all, COUNT(all));
}
