/* Discovery, and the life of each object. */
#include "check.h"

static int search(struct fi_info *hints, struct fi_info **found) {
    struct fi_info *list = NULL;
    int result = fi_getinfo(VERSION, NULL, NULL, 0, hints, &list);
    fi_freeinfo(hints);
    if (found) *found = list;
    else fi_freeinfo(list);
    return result;
}

#define REFUSED(field, value)                                                                      \
    do {                                                                                           \
        struct fi_info *hints = our_hints();                                                       \
        hints->field = value;                                                                      \
        EQUAL(search(hints, NULL), -FI_ENODATA);                                                   \
    } while (0)

static void hints_that_we_cannot_meet_find_nothing(void) {
    OK(search(our_hints(), NULL));
    REFUSED(ep_attr->type, FI_EP_MSG);
    REFUSED(caps, FI_RMA | FI_RMA_EVENT);
    REFUSED(caps, FI_MSG | FI_FENCE);
    REFUSED(addr_format, FI_SOCKADDR_IN);
    REFUSED(tx_attr->inject_size, 257);
    REFUSED(tx_attr->msg_order, FI_ORDER_SAW);
    REFUSED(tx_attr->op_flags, FI_COMMIT_COMPLETE);
    REFUSED(domain_attr->data_progress, FI_PROGRESS_AUTO);
    REFUSED(domain_attr->cq_data_size, 9);
    REFUSED(domain_attr->name, strdup("eth0"));
}

static void only_the_capabilities_asked_for_are_enabled(void) {
    struct fi_info *hints = our_hints(), *found;
    hints->caps = FI_TAGGED;
    OK(search(hints, &found));
    EQUAL(found->caps, FI_TAGGED | FI_SEND | FI_RECV | FI_LOCAL_COMM | FI_REMOTE_COMM);
    fi_freeinfo(found);
}

static void an_unsupported_call_says_so(void) {
    struct fid_ep *scalable;
    struct fid_cq *cq;
    EQUAL(fi_scalable_ep(domain, info, &scalable, NULL), -FI_ENOSYS);
    EQUAL(fi_connect(a.ep, NULL, NULL, 0), -FI_ENOSYS);
    EQUAL(fi_writedata(a.ep, NULL, 0, NULL, 0, b.address, 0, 0, NULL), -FI_ENOSYS);
    EQUAL(fi_cq_open(domain, &(struct fi_cq_attr){.wait_obj = FI_WAIT_FD}, &cq, 0), -FI_ENOSYS);
    EQUAL(fi_sendmsg(a.ep, &(struct fi_msg){.addr = b.address}, FI_FENCE), -FI_EBADFLAGS);
}

static void an_endpoint_works_only_once_bound_and_enabled(void) {
    struct fid_ep *ep;
    OK(fi_endpoint(domain, info, &ep, NULL));
    EQUAL(fi_enable(ep), -FI_ENOAV);
    OK(fi_ep_bind(ep, &av->fid, 0));
    EQUAL(fi_enable(ep), -FI_ENOCQ);
    EQUAL(fi_inject(ep, NULL, 0, b.address), -FI_EOPBADSTATE);
    EQUAL(fi_recv(ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL), -FI_EOPBADSTATE);
    OK(fi_ep_bind(ep, &a.cq->fid, FI_SEND));
    EQUAL(fi_ep_bind(ep, &b.cq->fid, FI_SEND), -FI_EINVAL);
    OK(fi_enable(ep));
    EQUAL(fi_ep_bind(ep, &b.cq->fid, FI_RECV), -FI_EOPBADSTATE);
    OK(fi_recv(b.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, CONTEXT(1)));
    OK(fi_send(ep, NULL, 0, NULL, b.address, CONTEXT(2)));
    expect(b, 1, 0), expect(a, 2, 0);
    OK(fi_close(&ep->fid));
}

static void an_object_in_use_does_not_close(void) {
    EQUAL(fi_close(&a.cq->fid), -FI_EBUSY);
    EQUAL(fi_close(&a.counter->fid), -FI_EBUSY);
    EQUAL(fi_close(&av->fid), -FI_EBUSY);
    settle();
}

static void addresses_can_be_read_back_removed_and_replaced(void) {
    char names[2][64] = {0}, found[64], text[200];
    size_t length = 0;
    fi_addr_t numbers[2];
    int errors[2];
    EQUAL(fi_getname(&a.ep->fid, NULL, &length), -FI_ETOOSMALL);
    EQUAL(length, 64);
    OK(fi_getname(&a.ep->fid, names[1], &length));
    OK(fi_av_lookup(av, a.address, found, &length));
    OK(memcmp(found, names[1], length));
    length = sizeof text;
    OK(strncmp(fi_av_straddr(av, found, text, &length), "prepost:", 8));
    EQUAL(length, strlen(text) + 1);

    OK(fi_av_remove(av, &a.address, 1, 0));
    EQUAL(fi_inject(b.ep, NULL, 0, a.address), -FI_EINVAL);
    EQUAL(fi_inject(b.ep, NULL, 0, 1000), -FI_EINVAL);
    EQUAL(fi_av_insert(av, names, 2, numbers, FI_SYNC_ERR, errors), 1);
    CHECK(numbers[0] == FI_ADDR_NOTAVAIL && errors[0] == FI_EINVAL);
    CHECK(numbers[1] == a.address && errors[1] == 0);
    settle();
}

static void a_bad_setting_fails_the_endpoint(void) {
    struct fid_ep *ep;
    setenv("PREPOST_BUDGET", "plenty", 1);
    EQUAL(fi_endpoint(domain, info, &ep, NULL), -FI_EINVAL);
    unsetenv("PREPOST_BUDGET");
}

static void closing_with_operations_open_frees_everything(void) {
    static char large[2][1 << 20];
    settle();
    OK(fi_trecv(b.ep, large[0], sizeof large[0], NULL, FI_ADDR_UNSPEC, 1, 0, CONTEXT(1)));
    OK(fi_tsend(a.ep, large[1], sizeof large[1], NULL, b.address, 2, CONTEXT(2)));
    settle();
}

int main(void) {
    RUN(hints_that_we_cannot_meet_find_nothing);
    RUN(only_the_capabilities_asked_for_are_enabled);
    RUN(an_unsupported_call_says_so);
    RUN(an_endpoint_works_only_once_bound_and_enabled);
    RUN(an_object_in_use_does_not_close);
    RUN(addresses_can_be_read_back_removed_and_replaced);
    RUN(a_bad_setting_fails_the_endpoint);
    RUN(closing_with_operations_open_frees_everything);
    return passed();
}
