/* What a C program can get wrong is an error that names it. */
#include "pair.h"

#define INVALID(call, words) FAILS(call, PREPOST_INVALID, words)

static const char *const SHM[] = {"rails=shm", NULL};

static void a_null_stale_or_made_up_endpoint_is_refused(void) {
    prepost_endpoint *first, *second;
    OK(prepost_open(SHM, &first));
    OK(prepost_close(first, PATIENCE));
    OK(prepost_open(SHM, &second));
    prepost_endpoint *bad[] = {NULL, first, (void *)&first, (void *)-1,
                               (void *)((char *)second + 1)};
    for (size_t i = 0; i < COUNT(bad); i++) {
        INVALID(prepost_progress(bad[i]), i ? "closed" : "null");
        INVALID(prepost_send(bad[i], peer, 0, NULL, 0, 0), "endpoint");
        INVALID(prepost_close(bad[i], 0), "endpoint");
    }
    prepost_request request;
    STARTED(prepost_start_recv(ep, peer, 0, NULL, 0, NULL, &request));
    INVALID(prepost_cancel(second, request), "not from this endpoint");
    INVALID(prepost_send(second, peer, 0, NULL, 0, 0), "peer");
    INVALID(prepost_send(ep, PREPOST_ANY_PEER, 0, NULL, 0, 0), "peer");
    INVALID(prepost_job(second, NULL, NULL), "prepost_join");
    OK(prepost_close(second, PATIENCE));
}

static void bad_pointers_lengths_and_flags_are_refused(void) {
    prepost_to to = SIZED(prepost_to, .peer = peer), unsized = {.peer = peer};
    prepost_filter filter = SIZED(prepost_filter, .peer = peer, .flags = PREPOST_WITH_DATA);
    char byte;
    INVALID(prepost_open(SHM, NULL), "null");
    INVALID(prepost_send(ep, peer, 0, NULL, 1, 0), "null");
    INVALID(prepost_send(ep, peer, 0, &byte, -1, 0), "negative");
    INVALID(prepost_start_recv(ep, peer, 0, NULL, 1, NULL, NULL), "null");
    INVALID(prepost_send_to(ep, NULL, NULL, 0, 0), "null");
    INVALID(prepost_send_to(ep, &unsized, NULL, 0, 0), "sizeof");
    INVALID(prepost_probe(ep, &filter, NULL), "flags");
    INVALID(prepost_wait_any(ep, NULL, 1, 0), "null");
    INVALID(prepost_wait_any(ep, &SIZED(prepost_completion), 0, 0), "at least one");
    INVALID(prepost_insert(ep, &(prepost_address){{0}}, &to.tag), "version");
    INVALID(prepost_free_shared(&byte), "prepost_alloc_shared");
    FAILS(prepost_try_send(ep, &to, &byte, 1025), PREPOST_LIMIT, "1024");

    struct iovec null_piece = {NULL, 1};
    prepost_packing none = {.size = sizeof none};
    prepost_buffer buffers[] = {
        SIZED(prepost_buffer, .data = &byte, .pieces = &null_piece),
        SIZED(prepost_buffer, .pieces = &null_piece, .piece_count = 1),
        SIZED(prepost_buffer, .piece_count = 1),
        SIZED(prepost_buffer, .len = 1, .packing = &none),
    };
    for (size_t i = 0; i < COUNT(buffers); i++)
        INVALID(prepost_start_send_to(ep, &to, &buffers[i], NULL, NULL), "");
    REQUIRE(!strcmp(prepost_status_name(PREPOST_INTERNAL), "PREPOST_INTERNAL"));
    REQUIRE(!strcmp(prepost_status_name(PREPOST_NOTHING), "PREPOST_NOTHING"));
    REQUIRE(strstr(prepost_status_name(INT32_MIN), "unknown"));
}

static void structs_from_a_later_header_work_unless_they_use_what_is_new(void) {
    struct {
        prepost_to known;
        uint64_t added;
    } to = {{.size = sizeof to, .peer = peer}, 1};
    struct {
        prepost_completion known;
        uint64_t added;
    } done[2] = {{{.size = sizeof *done}, 5}, {{0}, 5}};
    INVALID(prepost_send_to(ep, &to.known, NULL, 0, 0), "too old");
    to.added = 0;
    for (int i = 0; i < 2; i++) STARTED(prepost_start_recv(ep, peer, i, NULL, 0, &done[i], NULL));
    for (; to.known.tag < 3; to.known.tag++) OK(prepost_send_to(ep, &to.known, NULL, 0, PATIENCE));
    OK(prepost_recv(ep, peer, 2, NULL, 0, NULL, PATIENCE));
    REQUIRE(prepost_wait_any(ep, &done[0].known, 2, 0) == 2);
    for (int i = 0; i < 2; i++) REQUIRE(done[i].known.context == &done[i] && done[i].added == 5);
}

static void call_back(void *seen, size_t at, void *frame, size_t len) {
    (void)at, memset(frame, 0, len);
    INVALID(prepost_progress(ep), "another call");
    INVALID(prepost_close(ep, 0), "another call");
    *(bool *)seen = true;
}

static prepost_status give_up(void *state) { return (void)state, -99; }

static void a_callback_cannot_use_the_endpoint_and_can_fail_its_request(void) {
    bool seen = false;
    prepost_packing packing = SIZED(prepost_packing, .pack = call_back, .finish = give_up);
    prepost_buffer buffer = SIZED(prepost_buffer, .len = 8, .packing = &packing, .state = &seen);
    prepost_request request;
    STARTED(prepost_start_send_to(ep, &SIZED(prepost_to, .peer = peer), &buffer, NULL, &request));
    FAILS(prepost_wait(ep, request, NULL, PATIENCE), PREPOST_SYSTEM, "-99");
    REQUIRE(seen);
}

static uint64_t budget_with(const char *setting) {
    prepost_endpoint *other;
    prepost_address address;
    prepost_peer itself;
    uint64_t budget;
    OK(prepost_open((const char *[]){"rails=shm", setting, NULL}, &other));
    OK(prepost_own_address(other, &address));
    OK(prepost_insert(other, &address, &itself));
    OK(prepost_read_register(other, itself, "budget", &budget, PATIENCE));
    OK(prepost_close(other, PATIENCE));
    return budget;
}

static void settings_and_addresses_are_read_as_users_type_them(void) {
    prepost_endpoint *other = ep;
    FAILS(prepost_open((const char *[]){"budget=lots", NULL}, &other), PREPOST_BAD_SETTING, "lots");
    FAILS(prepost_open((const char *[]){"budget", NULL}, &other), PREPOST_BAD_SETTING,
          "name=value");
    REQUIRE(other == NULL && budget_with("budget ?= 64K") == 65536);
    setenv("PREPOST_BUDGET", "1M", 1);
    REQUIRE(budget_with(" Budget = 64 KiB ") == 65536 && budget_with("budget?=64K") == 1 << 20);

    prepost_address address, back;
    prepost_peer again;
    char text[PREPOST_ADDRESS_TEXT];
    OK(prepost_peer_address(ep, peer, &address));
    INVALID(prepost_address_to_text(&address, text, 20), "PREPOST_ADDRESS_TEXT");
    OK(prepost_address_to_text(&address, text, sizeof text));
    OK(prepost_address_from_text(strcat(text, "\r\n"), &back));
    OK(prepost_insert(ep, &back, &again));
    REQUIRE(again == peer && prepost_peer_index(peer) == 0);
    OK(prepost_forget(ep, peer));
}

int main(int argc, char **argv) {
    static const scenario all[] = {
        SCENARIO(a_null_stale_or_made_up_endpoint_is_refused),
        SCENARIO(bad_pointers_lengths_and_flags_are_refused),
        SCENARIO(structs_from_a_later_header_work_unless_they_use_what_is_new),
        SCENARIO(a_callback_cannot_use_the_endpoint_and_can_fail_its_request),
        SCENARIO(settings_and_addresses_are_read_as_users_type_them),
    };
    return play(argc, argv, all, COUNT(all));
}
