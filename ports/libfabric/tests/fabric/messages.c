/* Sends and receives in the forms that no MPI uses, and the entries that they give. */
#include "check.h"

static const uint64_t DATA = 0xfedcba9876543210, TAG = 0x8000000000000123;

static void send_in_form(int form, int tagged) {
    char text[] = "abcdefgh";
    struct iovec parts[] = {{text, 3}, {NULL, 0}, {text + 3, 5}};
    struct fi_msg plain = {parts, NULL, 3, b.address, CONTEXT(2), DATA};
    struct fi_msg_tagged labelled = {parts, NULL, 3, b.address, TAG, 0, CONTEXT(2), DATA};
    fi_addr_t to = b.address;
    switch (2 * form + tagged) {
    case 0: OK(fi_send(a.ep, text, 8, NULL, to, CONTEXT(2))); break;
    case 1: OK(fi_tsend(a.ep, text, 8, NULL, to, TAG, CONTEXT(2))); break;
    case 2: OK(fi_sendv(a.ep, parts, NULL, 3, to, CONTEXT(2))); break;
    case 3: OK(fi_tsendv(a.ep, parts, NULL, 3, to, TAG, CONTEXT(2))); break;
    case 4: RETRY(fi_inject(a.ep, text, 8, to)); return;
    case 5: RETRY(fi_tinject(a.ep, text, 8, to, TAG)); return;
    case 6: OK(fi_senddata(a.ep, text, 8, NULL, DATA, to, CONTEXT(2))); break;
    case 7: OK(fi_tsenddata(a.ep, text, 8, NULL, DATA, to, TAG, CONTEXT(2))); break;
    case 8: OK(fi_sendmsg(a.ep, &plain, FI_REMOTE_CQ_DATA)); break;
    case 9: OK(fi_tsendmsg(a.ep, &labelled, FI_REMOTE_CQ_DATA)); break;
    case 10: RETRY(fi_injectdata(a.ep, text, 8, DATA, to)); return;
    case 11: RETRY(fi_tinjectdata(a.ep, text, 8, DATA, to, TAG)); return;
    }
    EQUAL(expect(a, 2, 0).flags, FI_SEND | (tagged ? FI_TAGGED : FI_MSG));
}

static void receive_in_form(int form, int tagged, char *text) {
    struct iovec parts[] = {{text, 6}, {text + 6, 10}};
    struct fi_msg plain = {parts, NULL, 2, a.address, CONTEXT(1), 0};
    struct fi_msg_tagged labelled = {parts, NULL, 2, a.address, TAG ^ 0xf, 0xf, CONTEXT(1), 0};
    switch (2 * form + tagged) {
    case 0: OK(fi_recv(b.ep, text, 16, NULL, FI_ADDR_UNSPEC, CONTEXT(1))); break;
    case 1: OK(fi_trecv(b.ep, text, 16, NULL, FI_ADDR_UNSPEC, TAG, 0, CONTEXT(1))); break;
    case 2: OK(fi_recvv(b.ep, parts, NULL, 2, a.address, CONTEXT(1))); break;
    case 3: OK(fi_trecvv(b.ep, parts, NULL, 2, a.address, 0, ~0ull, CONTEXT(1))); break;
    case 4: OK(fi_recvmsg(b.ep, &plain, 0)); break;
    case 5: OK(fi_trecvmsg(b.ep, &labelled, 0)); break;
    }
}

static void every_form_of_send_meets_every_form_of_receive(void) {
    for (int i = 0; i < 2 * 6 * 3; i++) {
        int tagged = i % 2, form = i / 2 % 6, with_data = form >= 3;
        char text[16] = "";
        receive_in_form(i / 12, tagged, text);
        send_in_form(form, tagged);
        struct fi_cq_err_entry entry = expect(b, 1, 0);
        EQUAL(entry.flags, FI_RECV | (tagged ? FI_TAGGED : FI_MSG) | with_data * FI_REMOTE_CQ_DATA);
        CHECK(entry.len == 8 && !strcmp(text, "abcdefgh"));
        CHECK((!tagged || entry.tag == TAG) && (!with_data || entry.data == DATA));
    }
    EQUAL(fi_cntr_read(a.counter), 36);
    EQUAL(fi_cntr_read(b.counter), 36);
}

static void an_inject_past_the_limit_is_refused(void) {
    char bytes[257] = "";
    EQUAL(fi_inject(a.ep, bytes, sizeof bytes, b.address), -FI_EMSGSIZE);
}

static void the_inject_flag_frees_the_buffer_at_once(void) {
    char out[] = "before", in[7];
    struct fi_msg message = {&(struct iovec){out, 7}, NULL, 1, b.address, CONTEXT(2), 0};
    RETRY(fi_sendmsg(a.ep, &message, FI_INJECT | FI_DELIVERY_COMPLETE));
    strcpy(out, "after");
    OK(fi_recv(b.ep, in, 7, NULL, FI_ADDR_UNSPEC, CONTEXT(1)));
    expect(b, 1, 0), expect(a, 2, 0);
    OK(strcmp(in, "before"));
}

static void delivery_needs_the_peer_to_poll_but_not_to_receive(void) {
    struct fi_cq_tagged_entry entry;
    Apart peer = open_apart(FI_THREAD_DOMAIN);
    for (int connected = 0; connected < 2; connected++) {
        OK(fi_tsend(a.ep, "x", 1, NULL, peer.side.address, 1, CONTEXT(2)));
        for (int i = 0; i < 1000; i++) EQUAL(fi_cq_read(a.cq, &entry, 1), -FI_EAGAIN);
        while (fi_cq_read(a.cq, &entry, 1) != 1) fi_cq_read(peer.side.cq, NULL, 0);
        EQUAL(entry.op_context, 2);
    }
    close_apart(peer);
}

static void a_match_completion_waits_for_the_receive(void) {
    uint64_t flags = FI_TRANSMIT | FI_MATCH_COMPLETE;
    OK(fi_control(&a.ep->fid, FI_SETOPSFLAG, &flags));
    flags = FI_TRANSMIT;
    OK(fi_control(&a.ep->fid, FI_GETOPSFLAG, &flags));
    EQUAL(flags, FI_MATCH_COMPLETE);
    OK(fi_tsend(a.ep, NULL, 0, NULL, b.address, 1, CONTEXT(2)));
    settle();
    OK(fi_trecv(b.ep, NULL, 0, NULL, a.address, 1, 0, CONTEXT(1)));
    expect(b, 1, 0), expect(a, 2, 0);
}

static void selective_queues_report_only_failures_and_what_was_asked_for(void) {
    char in[2];
    struct fi_msg asked = {&(struct iovec){"xyz", 3}, NULL, 1, b.address, CONTEXT(4), 0};
    OK(fi_recv(b.ep, in, 2, NULL, FI_ADDR_UNSPEC, CONTEXT(1)));
    OK(fi_recv(b.ep, in, 2, NULL, FI_ADDR_UNSPEC, CONTEXT(2)));
    OK(fi_send(a.ep, "a", 1, NULL, b.address, CONTEXT(3)));
    OK(fi_sendmsg(a.ep, &asked, FI_COMPLETION));
    expect(a, 4, 0);
    struct fi_cq_err_entry entry = expect(b, 2, FI_ETRUNC);
    CHECK(entry.len == 2 && entry.olen == 1 && !memcmp(in, "xy", 2));
    CHECK(fi_cntr_read(a.counter) == 2 && fi_cntr_read(b.counter) == 1);
    EQUAL(fi_cntr_readerr(b.counter), 1);
}

static void a_multi_receive_buffer_takes_messages_until_it_is_nearly_full(void) {
    _Alignas(8) char buffer[100];
    size_t min_free = 40, length = sizeof min_free;
    struct fi_msg many = {&(struct iovec){buffer, 100}, NULL, 1, FI_ADDR_UNSPEC, CONTEXT(1), 0};
    OK(fi_setopt(&b.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &min_free, length));
    min_free = 0;
    OK(fi_getopt(&b.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &min_free, &length));
    EQUAL(min_free, 40);
    OK(fi_recvmsg(b.ep, &many, FI_MULTI_RECV));
    for (char i = 0; i < 4; i++) RETRY(fi_inject(a.ep, (char[21]){i}, 21, b.address));
    for (int i = 0; i < 3; i++) {
        struct fi_cq_err_entry entry = expect(b, 1, 0);
        CHECK(entry.flags == (FI_RECV | FI_MSG) && entry.len == 21);
        CHECK(entry.buf == buffer + 24 * i && buffer[24 * i] == i);
    }
    EQUAL(expect(b, 1, 0).flags, FI_MULTI_RECV);
    OK(fi_recvmsg(b.ep, &many, FI_MULTI_RECV));
    CHECK(expect(b, 1, 0).buf == buffer && buffer[0] == 3);
    OK(fi_cancel(&b.ep->fid, CONTEXT(1)));
    expect(b, 1, FI_ECANCELED);
}

static struct fi_cq_err_entry probe(uint64_t flags, int context, char *into, int error) {
    struct iovec buffer = {into, 1};
    struct fi_msg_tagged wanted = {&buffer, NULL, 1, FI_ADDR_UNSPEC, 0, 0xff, CONTEXT(context), 0};
    OK(fi_trecvmsg(b.ep, &wanted, flags));
    return expect(b, context, error);
}

static void peek_claim_and_discard_each_take_the_right_message(void) {
    char letter = 0;
    probe(FI_PEEK, 1, NULL, FI_ENOMSG);
    for (char tag = 0; tag < 4; tag++) RETRY(fi_tinject(a.ep, &"wxyz"[+tag], 1, b.address, tag));
    settle();
    struct fi_cq_err_entry entry = probe(FI_PEEK, 1, &letter, 0);
    CHECK(entry.tag == 0 && entry.len == 1 && entry.buf == NULL && letter == 0);
    EQUAL(probe(FI_PEEK | FI_DISCARD, 1, NULL, 0).tag, 0);
    EQUAL(probe(FI_PEEK | FI_CLAIM, 2, NULL, 0).tag, 1);
    EQUAL(probe(FI_PEEK | FI_CLAIM, 3, NULL, 0).tag, 2);
    CHECK(probe(0, 1, &letter, 0).tag == 3 && letter == 'z');
    CHECK(probe(FI_CLAIM, 3, &letter, 0).tag == 2 && letter == 'y');
    probe(FI_CLAIM | FI_DISCARD, 2, NULL, 0);
    probe(FI_PEEK, 1, NULL, FI_ENOMSG);
    struct fi_msg_tagged again = {.addr = FI_ADDR_UNSPEC, .context = CONTEXT(2)};
    EQUAL(fi_trecvmsg(b.ep, &again, FI_CLAIM), -FI_EINVAL);
}

static void cancel_finds_each_operation_by_its_context(void) {
    static char large[1 << 20];
    for (int i = 1; i <= 50; i++) OK(fi_trecv(b.ep, NULL, 0, NULL, a.address, i, 0, CONTEXT(i)));
    for (int i = 0; i < 50; i++) {
        OK(fi_cancel(&b.ep->fid, CONTEXT(i * 7 % 50 + 1)));
        expect(b, i * 7 % 50 + 1, FI_ECANCELED);
    }
    OK(fi_tsend(a.ep, large, sizeof large, NULL, b.address, 1, CONTEXT(2)));
    settle();
    OK(fi_cancel(&a.ep->fid, CONTEXT(2)));
    expect(a, 2, FI_ECANCELED);
    probe(FI_PEEK, 1, NULL, FI_ENOMSG);
}

static void a_source_is_ignored_without_directed_receives(void) {
    struct fi_cq_tagged_entry entry;
    fi_addr_t source;
    OK(fi_recv(b.ep, NULL, 0, NULL, b.address, CONTEXT(1)));
    RETRY(fi_inject(a.ep, NULL, 0, b.address));
    while (fi_cq_readfrom(b.cq, &entry, 1, &source) != 1) poll_both();
    EQUAL(source, a.address);
}

static size_t entry_size;

static void entries_have_the_size_of_their_format(void) {
    void *words[13] = {0};
    size_t stride = entry_size / sizeof *words;
    for (int i = 1; i <= 2; i++) {
        OK(fi_recv(b.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, CONTEXT(i)));
        RETRY(fi_inject(a.ep, NULL, 0, b.address));
    }
    while (fi_cntr_read(b.counter) < 2) poll_both();
    words[2 * stride] = words;
    EQUAL(fi_cq_read(b.cq, words, 2), 2);
    CHECK(words[0] == CONTEXT(1) && words[stride] == CONTEXT(2) && words[2 * stride] == words);
}

static void what_was_injected_arrives_after_the_sender_closes(void) {
    char letter;
    RETRY(fi_tinject(a.ep, "q", 1, b.address, 0));
    close_side(&a);
    probe(0, 1, &letter, 0);
    EQUAL(letter, 'q');
}

int main(void) {
    RUN(every_form_of_send_meets_every_form_of_receive);
    RUN(an_inject_past_the_limit_is_refused);
    RUN(the_inject_flag_frees_the_buffer_at_once);
    RUN(delivery_needs_the_peer_to_poll_but_not_to_receive, .tx_flags = FI_DELIVERY_COMPLETE);
    RUN(delivery_needs_the_peer_to_poll_but_not_to_receive, .tx_flags = FI_TRANSMIT_COMPLETE);
    RUN(a_match_completion_waits_for_the_receive);
    RUN(selective_queues_report_only_failures_and_what_was_asked_for,
        .binding = FI_SELECTIVE_COMPLETION);
    RUN(a_multi_receive_buffer_takes_messages_until_it_is_nearly_full);
    RUN(peek_claim_and_discard_each_take_the_right_message);
    RUN(cancel_finds_each_operation_by_its_context);
    RUN(a_source_is_ignored_without_directed_receives, .without = FI_DIRECTED_RECV);
    entry_size = sizeof(struct fi_cq_entry);
    RUN(entries_have_the_size_of_their_format, .format = FI_CQ_FORMAT_CONTEXT);
    entry_size = sizeof(struct fi_cq_msg_entry);
    RUN(entries_have_the_size_of_their_format, .format = FI_CQ_FORMAT_MSG);
    entry_size = sizeof(struct fi_cq_data_entry);
    RUN(entries_have_the_size_of_their_format, .format = FI_CQ_FORMAT_DATA);
    RUN(what_was_injected_arrives_after_the_sender_closes);
    return passed();
}
