/* Registered memory: reads, writes and atomics in each form, and what a target refuses. */
#include "check.h"

enum { KEY = 77, WORDS = 40000 };
static int64_t words[WORDS];

static struct fid_mr *expose(uint64_t access) {
    struct fid_mr *region;
    memset(words, 0, sizeof words);
    OK(fi_mr_reg(domain, words, sizeof words, access, 0, KEY, 0, &region, NULL));
    EQUAL(fi_mr_key(region), KEY);
    return region;
}

static void done(uint64_t flags) { EQUAL(expect(a, 1, 0).flags, flags); }

static void every_form_of_write_is_read_back_by_every_form_of_read(void) {
    static int64_t out[WORDS / 4], in[WORDS / 4];
    struct fid_mr *region = expose(FI_REMOTE_READ | FI_REMOTE_WRITE);
    for (int form = 0; form < 3; form++) {
        struct iovec from[] = {{out, 24}, {out + 3, sizeof out - 24}};
        struct iovec into[] = {{in, 4000}, {in + 500, sizeof in - 4000}};
        struct fi_rma_iov there = {form * sizeof out, sizeof out, KEY};
        struct fi_msg_rma message = {from, NULL, 2, b.address, &there, 1, CONTEXT(1), 0};
        for (size_t i = 0; i < COUNT(out); i++) out[i] = i * 3 + form;
        if (form == 0) OK(fi_write(a.ep, out, sizeof out, NULL, b.address, 0, KEY, CONTEXT(1)));
        if (form == 1) OK(fi_writev(a.ep, from, NULL, 2, b.address, there.addr, KEY, CONTEXT(1)));
        if (form == 2) OK(fi_writemsg(a.ep, &message, FI_DELIVERY_COMPLETE));
        done(FI_RMA | FI_WRITE);
        OK(memcmp((char *)words + there.addr, out, sizeof out));
        message.msg_iov = into;
        if (form == 0) OK(fi_read(a.ep, in, sizeof in, NULL, b.address, 0, KEY, CONTEXT(1)));
        if (form == 1) OK(fi_readv(a.ep, into, NULL, 2, b.address, there.addr, KEY, CONTEXT(1)));
        if (form == 2) OK(fi_readmsg(a.ep, &message, 0));
        done(FI_RMA | FI_READ);
        OK(memcmp(in, out, sizeof out));
    }
    OK(fi_close(&region->fid));
}

static void injects_are_counted_once_applied_and_make_no_entry(void) {
    struct fid_mr *region = expose(FI_REMOTE_WRITE);
    int64_t value = 5;
    RETRY(fi_inject_write(a.ep, &value, 8, b.address, 0, KEY));
    RETRY(fi_inject_atomic(a.ep, &value, 1, b.address, 8, KEY, FI_INT64, FI_SUM));
    value = -1;
    while (fi_cntr_read(a.counter) < 2) poll_both();
    CHECK(words[0] == 5 && words[1] == 5);
    settle();
    OK(fi_close(&region->fid));
}

static void every_form_of_atomic_applies_and_returns_the_old_values(void) {
    struct fid_mr *region = expose(FI_REMOTE_READ | FI_REMOTE_WRITE);
    int64_t operands[] = {1, 10}, old[2], expected[2];
    struct fi_ioc from[] = {{operands, 1}, {operands + 1, 1}}, into = {old, 2}, by = {expected, 2};
    struct fi_rma_ioc there = {0, 2, KEY};
    struct fi_msg_atomic message = {from, 0,        2,      b.address,  &there,
                                    1,    FI_INT64, FI_SUM, CONTEXT(1), 0};
#define THERE(op) b.address, 0, KEY, FI_INT64, op, CONTEXT(1)
    OK(fi_atomic(a.ep, operands, 2, NULL, THERE(FI_SUM)));
    OK(fi_atomicv(a.ep, from, NULL, 2, THERE(FI_SUM)));
    OK(fi_atomicmsg(a.ep, &message, 0));
    for (int i = 0; i < 3; i++) done(FI_ATOMIC | FI_WRITE);
    for (int form = 0; form < 3; form++) {
        if (form == 0) OK(fi_fetch_atomic(a.ep, operands, 2, NULL, old, NULL, THERE(FI_SUM)));
        if (form == 1) OK(fi_fetch_atomicv(a.ep, from, NULL, 2, &into, NULL, 1, THERE(FI_SUM)));
        if (form == 2) OK(fi_fetch_atomicmsg(a.ep, &message, &into, NULL, 1, 0));
        done(FI_ATOMIC | FI_READ);
        CHECK(old[0] == 3 + form && old[1] == 10 * (3 + form));
    }
    message.op = FI_CSWAP;
    for (int form = 0; form < 3; form++) {
        expected[0] = words[0], expected[1] = -1, operands[0] = 100 + form;
        if (form == 0)
            OK(fi_compare_atomic(a.ep, operands, 2, 0, expected, 0, old, 0, THERE(FI_CSWAP)));
        if (form == 1)
            OK(fi_compare_atomicv(a.ep, from, 0, 2, &by, 0, 1, &into, 0, 1, THERE(FI_CSWAP)));
        if (form == 2) OK(fi_compare_atomicmsg(a.ep, &message, &by, NULL, 1, &into, NULL, 1, 0));
        done(FI_ATOMIC | FI_READ);
        CHECK(old[0] == expected[0] && words[0] == 100 + form && words[1] == 60);
    }
    OK(fi_fetch_atomic(a.ep, NULL, 2, NULL, old, NULL, THERE(FI_ATOMIC_READ)));
    done(FI_ATOMIC | FI_READ);
    CHECK(old[0] == 102 && old[1] == 60);
    OK(fi_close(&region->fid));
}

/* Each operation with 12 in memory, the operand 10 and the comparand given. */
static void each_operation_keeps_its_meaning(void) {
    static const struct {
        enum fi_op op;
        int64_t comparand, result;
    } cases[] = {
        {FI_MIN, 0, 10},       {FI_MAX, 0, 12},          {FI_SUM, 0, 22},
        {FI_PROD, 0, 120},     {FI_LOR, 0, 1},           {FI_LAND, 0, 1},
        {FI_BOR, 0, 14},       {FI_BAND, 0, 8},          {FI_LXOR, 0, 0},
        {FI_BXOR, 0, 6},       {FI_ATOMIC_WRITE, 0, 10}, {FI_CSWAP, 12, 10},
        {FI_CSWAP_NE, 12, 12}, {FI_CSWAP_LE, 12, 10},    {FI_CSWAP_LE, 13, 12},
        {FI_CSWAP_LT, 12, 12}, {FI_CSWAP_LT, 11, 10},    {FI_CSWAP_GE, 12, 10},
        {FI_CSWAP_GE, 11, 12}, {FI_CSWAP_GT, 12, 12},    {FI_CSWAP_GT, 13, 10},
        {FI_MSWAP, 3, 14},
    };
    struct fid_mr *region = expose(FI_REMOTE_READ | FI_REMOTE_WRITE);
    for (size_t i = 0; i < COUNT(cases); i++) {
        int64_t ten = 10, old;
        enum fi_op op = cases[i].op;
        words[0] = 12;
        if (op < FI_CSWAP) OK(fi_fetch_atomic(a.ep, &ten, 1, NULL, &old, NULL, THERE(op)));
        else OK(fi_compare_atomic(a.ep, &ten, 1, 0, &cases[i].comparand, 0, &old, 0, THERE(op)));
        done(FI_ATOMIC | FI_READ);
        EQUAL(old, 12);
        EQUAL(words[0], cases[i].result);
    }
    OK(fi_close(&region->fid));
}

static void only_atomics_that_work_are_advertised(void) {
    static const size_t sizes[] = {1, 1, 2, 2, 4, 4, 8, 8, 4, 8, 8, 16};
    struct fi_atomic_attr attributes;
    size_t count = 0;
    for (size_t type = 0; type < COUNT(sizes); type++) {
        OK(fi_query_atomic(domain, type, FI_SUM, &attributes, 0));
        EQUAL(attributes.size, sizes[type]);
    }
    OK(fi_compare_atomicvalid(a.ep, FI_UINT32, FI_CSWAP, &count));
    CHECK(count > 1000);
    OK(fi_fetch_atomicvalid(a.ep, FI_DOUBLE, FI_ATOMIC_READ, &count));
    EQUAL(fi_atomicvalid(a.ep, FI_DOUBLE, FI_ATOMIC_READ, &count), -FI_EOPNOTSUPP);
    EQUAL(fi_atomicvalid(a.ep, FI_DOUBLE, FI_BOR, &count), -FI_EOPNOTSUPP);
    EQUAL(fi_atomicvalid(a.ep, FI_INT32, FI_CSWAP, &count), -FI_EOPNOTSUPP);
    EQUAL(fi_atomicvalid(a.ep, FI_LONG_DOUBLE, FI_SUM, &count), -FI_EOPNOTSUPP);
}

static void refused(uint64_t offset, uint64_t key, int error) {
    OK(fi_write(a.ep, "12345678", 8, NULL, b.address, offset, key, CONTEXT(1)));
    expect(a, 1, error);
    for (int i = 0; i < WORDS; i++) EQUAL(words[i], 0);
}

static void a_wrong_key_range_or_right_fails_and_touches_nothing(void) {
    struct fid_mr *region = expose(FI_REMOTE_WRITE), *second;
    EQUAL(fi_mr_reg(domain, words, 8, FI_REMOTE_READ, 0, KEY, 0, &second, NULL), -FI_ENOKEY);
    refused(0, KEY + 1, FI_EKEYREJECTED);
    refused(sizeof words - 4, KEY, FI_EACCES);
    refused(-4, KEY, FI_EACCES);
    OK(fi_close(&region->fid));
    refused(0, KEY, FI_EKEYREJECTED);
    region = expose(FI_REMOTE_READ);
    refused(0, KEY, FI_EACCES);
    EQUAL(fi_cntr_readerr(a.counter), 5);
    OK(fi_close(&region->fid));
}

static void a_region_from_null_is_reached_by_address(void) {
    struct fid_mr *region;
    char here[8] = "";
    OK(fi_mr_reg(domain, NULL, SIZE_MAX, FI_REMOTE_WRITE, 0, KEY, 0, &region, NULL));
    OK(fi_write(a.ep, "written", 8, NULL, b.address, (uint64_t)here, KEY, CONTEXT(1)));
    done(FI_RMA | FI_WRITE);
    OK(strcmp(here, "written"));
    OK(fi_close(&region->fid));
}

int main(void) {
    RUN(every_form_of_write_is_read_back_by_every_form_of_read);
    RUN(injects_are_counted_once_applied_and_make_no_entry);
    RUN(every_form_of_atomic_applies_and_returns_the_old_values);
    RUN(each_operation_keeps_its_meaning);
    RUN(only_atomics_that_work_are_advertised);
    RUN(a_wrong_key_range_or_right_fails_and_touches_nothing);
    RUN(a_region_from_null_is_reached_by_address);
    return passed();
}
