/* What the direct libfabric tests share: two endpoints of one domain, polled by one thread. */
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define VERSION FI_VERSION(1, 17)
#define COUNT(array) (sizeof(array) / sizeof *(array))
#define CONTEXT(number) ((void *)(long)(number))

#define EQUAL(found, wanted)                                                                       \
    do {                                                                                           \
        long long value = (long long)(found);                                                      \
        if (value != (long long)(wanted)) {                                                        \
            fprintf(stderr, "%s:%d: %s is %lld, not %s\n", __func__, __LINE__, #found, value,      \
                    #wanted);                                                                      \
            exit(1);                                                                               \
        }                                                                                          \
    } while (0)
#define OK(call) EQUAL(call, 0)
#define CHECK(condition) EQUAL(!!(condition), 1)

/* Repeats a call for as long as it says to try again. */
#define RETRY(call)                                                                                \
    do {                                                                                           \
        ssize_t result;                                                                            \
        while ((result = (call)) == -FI_EAGAIN) poll_both();                                       \
        OK(result);                                                                                \
    } while (0)

#define RUN(test, ...)                                                                             \
    do {                                                                                           \
        puts(#test), fflush(stdout);                                                               \
        set_up((Options){__VA_ARGS__});                                                            \
        test();                                                                                    \
        tear_down();                                                                               \
    } while (0)

typedef struct {
    uint64_t with, without, tx_flags, binding;
    enum fi_cq_format format;
    enum fi_threading threading;
} Options;

typedef struct {
    struct fid_ep *ep;
    struct fid_cq *cq;
    struct fid_cntr *counter;
    fi_addr_t address;
} Side;

static struct fi_info *info;
static struct fid_fabric *fabric;
static struct fid_domain *domain;
static struct fid_av *av;
static Side a, b;

static inline struct fi_info *our_hints(void) {
    struct fi_info *hints = fi_allocinfo();
    hints->fabric_attr->prov_name = strdup("prepost");
    hints->ep_attr->type = FI_EP_RDM;
    return hints;
}

static inline Side open_side(Options options) {
    Side side;
    char name[64];
    size_t length = sizeof name;
    struct fi_cq_attr queue = {.format = options.format ?: FI_CQ_FORMAT_TAGGED,
                               .wait_obj = FI_WAIT_UNSPEC};
    OK(fi_endpoint(domain, info, &side.ep, NULL));
    OK(fi_cq_open(domain, &queue, &side.cq, NULL));
    OK(fi_cntr_open(domain, &(struct fi_cntr_attr){.wait_obj = FI_WAIT_UNSPEC}, &side.counter, 0));
    OK(fi_ep_bind(side.ep, &av->fid, 0));
    OK(fi_ep_bind(side.ep, &side.cq->fid, FI_SEND | FI_RECV | options.binding));
    OK(fi_ep_bind(side.ep, &side.counter->fid, FI_SEND | FI_RECV | FI_READ | FI_WRITE));
    OK(fi_enable(side.ep));
    OK(fi_getname(&side.ep->fid, name, &length));
    EQUAL(fi_av_insert(av, name, 1, &side.address, 0, NULL), 1);
    return side;
}

static inline void close_side(Side *side) {
    if (!side->ep) return;
    OK(fi_close(&side->ep->fid));
    OK(fi_close(&side->cq->fid));
    OK(fi_close(&side->counter->fid));
    side->ep = NULL;
}

/* An endpoint in a domain of its own, which `a` and `b` can send to. */
typedef struct {
    struct fid_domain *domain;
    struct fid_av *av;
    Side side;
} Apart;

static inline Apart open_apart(enum fi_threading threading) {
    Apart ours = {.domain = domain, .av = av}, apart;
    char name[64];
    info->domain_attr->threading = threading;
    OK(fi_domain(fabric, info, &domain, NULL));
    OK(fi_av_open(domain, &(struct fi_av_attr){0}, &av, NULL));
    apart = (Apart){domain, av, open_side((Options){0})};
    domain = ours.domain, av = ours.av;
    OK(fi_getname(&apart.side.ep->fid, name, &(size_t){sizeof name}));
    EQUAL(fi_av_insert(av, name, 1, &apart.side.address, 0, NULL), 1);
    return apart;
}

static inline void close_apart(Apart apart) {
    close_side(&apart.side);
    OK(fi_close(&apart.av->fid));
    OK(fi_close(&apart.domain->fid));
}

static inline void set_up(Options options) {
    struct fi_info *hints = our_hints();
    hints->caps = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_MULTI_RECV | FI_SOURCE;
    hints->caps = (hints->caps | FI_DIRECTED_RECV | options.with) & ~options.without;
    hints->tx_attr->op_flags = options.tx_flags;
    hints->domain_attr->threading = options.threading ?: FI_THREAD_DOMAIN;
    OK(fi_getinfo(VERSION, NULL, NULL, 0, hints, &info));
    fi_freeinfo(hints);
    OK(fi_fabric(info->fabric_attr, &fabric, NULL));
    OK(fi_domain(fabric, info, &domain, NULL));
    OK(fi_av_open(domain, &(struct fi_av_attr){.type = FI_AV_TABLE}, &av, NULL));
    a = open_side(options);
    b = open_side(options);
}

static inline void tear_down(void) {
    close_side(&a), close_side(&b);
    OK(fi_close(&av->fid));
    OK(fi_close(&domain->fid));
    OK(fi_close(&fabric->fid));
    fi_freeinfo(info);
}

static inline void poll_both(void) {
    if (a.ep) fi_cq_read(a.cq, NULL, 0);
    if (b.ep) fi_cq_read(b.cq, NULL, 0);
}

/* The side's next entry, of either kind. `err` is 0 for a success. */
static inline struct fi_cq_err_entry next_entry(Side side) {
    struct fi_cq_err_entry entry = {0};
    ssize_t result;
    while ((result = fi_cq_read(side.cq, &entry, 1)) == -FI_EAGAIN) poll_both();
    if (result == -FI_EAVAIL) result = fi_cq_readerr(side.cq, &entry, 0);
    EQUAL(result, 1);
    return entry;
}

static inline struct fi_cq_err_entry expect(Side side, int context, int error) {
    struct fi_cq_err_entry entry = next_entry(side);
    EQUAL(entry.err, error);
    EQUAL(entry.op_context, context);
    return entry;
}

/* Lets all that was sent arrive, by sending markers behind it. No entry may be waiting. */
static inline void settle(void) {
    for (int turn = 0; turn < 2; turn++) {
        Side from = turn ? b : a, to = turn ? a : b;
        struct fi_msg_tagged marker = {.addr = from.address, .tag = ~0ull, .context = CONTEXT(-1)};
        OK(fi_trecvmsg(to.ep, &marker, FI_COMPLETION));
        RETRY(fi_tinject(from.ep, NULL, 0, to.address, ~0ull));
        expect(to, -1, 0);
    }
}

static inline int passed(void) { return puts("passed") < 0; }
