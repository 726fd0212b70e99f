/* The floor under any libfabric provider in Open MPI: what is left when the provider does next to
 * nothing. Preloaded into a job of two ranks, it replaces the tagged calls of the provider in use
 * with two bare rings. They have no flow control, unexpected queue, wake-up or check, and take only
 * the short messages of the benchmarks here. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <rdma/fi_tagged.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* The signatures are libfabric's. */
#pragma GCC diagnostic ignored "-Wunused-parameter"

enum { LONGEST = 16 << 10, LAP = 2 << 20, OPEN = 1 << 14 };
typedef struct {
    atomic_uint size;
    uint32_t data;
    uint64_t tag;
    char payload[];
} record;
typedef struct {
    atomic_int users;
    _Alignas(128) char rings[2][LAP + 2 * LONGEST];
} segment;
typedef struct {
    void *buffer, *context;
    uint64_t tag, ignore;
} receive;

static char *outgoing, *incoming;
static size_t written, consumed;
/* Two circular queues. A message takes the oldest receive that accepts it, unless the newest does.
 */
static receive posted[OPEN];
static void *sent[OPEN];
static unsigned oldest, newest, reported, finished;

static void require(int ok, const char *what) {
    if (!ok) {
        fprintf(stderr, "bare.c: %s\n", what);
        abort();
    }
}

static size_t after(size_t at, size_t size) {
    at += size <= 32 ? 32 : size + (-(at + size) & 63);
    return at < LAP ? at : 0;
}

static ssize_t inject(struct fid_ep *ep, const void *buffer, size_t len, uint64_t data,
                      fi_addr_t to, uint64_t tag) {
    require(len <= LONGEST, "the message is too long");
    record *out = (record *)(outgoing + written);
    memcpy(out->payload, buffer, len);
    written = after(written, sizeof *out + len);
    atomic_store_explicit(&((record *)(outgoing + written))->size, 0, memory_order_relaxed);
    out->data = data, out->tag = tag;
    atomic_store_explicit(&out->size, sizeof *out + len, memory_order_release);
    return 0;
}

static ssize_t send(struct fid_ep *ep, const void *buffer, size_t len, void *desc, uint64_t data,
                    fi_addr_t to, uint64_t tag, void *context) {
    sent[finished++ % OPEN] = context;
    return inject(ep, buffer, len, data, to, tag);
}

static ssize_t post(struct fid_ep *ep, void *buffer, size_t len, void *desc, fi_addr_t from,
                    uint64_t tag, uint64_t ignore, void *context) {
    posted[newest++ % OPEN] = (receive){buffer, context, tag, ignore};
    return 0;
}

static int accepts(unsigned at, uint64_t tag) {
    return !((posted[at % OPEN].tag ^ tag) & ~posted[at % OPEN].ignore);
}

static int match(uint64_t tag, receive *found) {
    if (accepts(oldest, tag)) return *found = posted[oldest++ % OPEN], 1;
    for (unsigned at = newest - 1; at != oldest; at--)
        if (accepts(at, tag))
            return *found = posted[at % OPEN], posted[at % OPEN] = posted[--newest % OPEN], 1;
    return 0;
}

static ssize_t read_queue(struct fid_cq *cq, void *entries, size_t room) {
    struct fi_cq_tagged_entry *out = entries;
    size_t count = 0;
    while (count < room && reported != finished)
        out[count++] = (struct fi_cq_tagged_entry){.op_context = sent[reported++ % OPEN],
                                                   .flags = FI_TAGGED | FI_SEND};
    for (receive found; count < room && oldest != newest;) {
        record *in = (record *)(incoming + consumed);
        size_t size = atomic_load_explicit(&in->size, memory_order_acquire),
               len = size - sizeof *in;
        if (!size || !match(in->tag, &found)) break;
        memcpy(found.buffer, in->payload, len);
        out[count++] = (struct fi_cq_tagged_entry){
            found.context, FI_TAGGED | FI_RECV | FI_REMOTE_CQ_DATA, len, 0, in->data, in->tag};
        consumed = after(consumed, size);
    }
    return count ? (ssize_t)count : -FI_EAGAIN;
}

static void map_rings(void) {
    char name[32];
    snprintf(name, sizeof name, "/prepost-bare-%d", getppid());
    int file = shm_open(name, O_CREAT | O_RDWR, 0600), rank = atoi(getenv("OMPI_COMM_WORLD_RANK"));
    require(atoi(getenv("OMPI_COMM_WORLD_SIZE")) == 2, "run with two ranks");
    require(file >= 0 && ftruncate(file, sizeof(segment)) == 0, "no shared memory");
    segment *shared =
        mmap(0, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, file, 0);
    if (atomic_fetch_add(&shared->users, 1) == 1) shm_unlink(name);
    outgoing = shared->rings[rank], incoming = shared->rings[!rank];
}

/* The rest passes the calls above down from the fabric to each endpoint and queue. */
static struct fi_ops_fabric *real_fabric;
static struct fi_ops_domain *real_domain;
#define COPY(table) memcpy(malloc(sizeof *(table)), table, sizeof *(table))

static int open_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep,
                         void *context) {
    require(real_domain->endpoint(domain, info, ep, context) == 0, "no endpoint");
    struct fi_ops_tagged *calls = (*ep)->tagged = COPY((*ep)->tagged);
    calls->injectdata = inject, calls->senddata = send, calls->recv = post;
    if (!outgoing) map_rings();
    return 0;
}

static int open_queue(struct fid_domain *domain, struct fi_cq_attr *attributes, struct fid_cq **cq,
                      void *context) {
    require(real_domain->cq_open(domain, attributes, cq, context) == 0, "no queue");
    (*cq)->ops = COPY((*cq)->ops);
    if (attributes->format == FI_CQ_FORMAT_TAGGED) (*cq)->ops->read = read_queue;
    return 0;
}

static int open_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **domain,
                       void *context) {
    require(real_fabric->domain(fabric, info, domain, context) == 0, "no domain");
    real_domain = (*domain)->ops;
    struct fi_ops_domain *calls = (*domain)->ops = COPY(real_domain);
    calls->endpoint = open_endpoint, calls->cq_open = open_queue;
    return 0;
}

int fi_fabric(struct fi_fabric_attr *attributes, struct fid_fabric **fabric, void *context) {
    typeof(fi_fabric) *real = dlsym(dlopen("libfabric.so.1", RTLD_LAZY | RTLD_NOLOAD), "fi_fabric");
    require(real && real(attributes, fabric, context) == 0, "no fabric");
    real_fabric = (*fabric)->ops;
    (*fabric)->ops = COPY(real_fabric);
    (*fabric)->ops->domain = open_domain;
    return 0;
}
