/* FI_HMEM, with no registration of local buffers. */
#include "../../ports/libfabric/tests/fabric/check.h"
#include "driver.h"

enum { LEN = 300000 };
static char sent[LEN], got[LEN];

static void assert_holds(const char *memory, size_t len) {
    gpu_copy(got, memory, LEN);
    CHECK(!memcmp(got, sent, len) && (len == LEN || !got[len]));
}

static char *blank(void) { return on_gpu(memset(got, 0, LEN), LEN); }

static void messages_go_between_any_two_kinds_of_memory(void) {
    char *from = on_gpu(sent, LEN);
    for (size_t len = 3; len <= LEN; len *= 10) {
        for (int way = 0; way < 3; way++) {
            char *to = blank();
            OK(fi_trecv(b.ep, to, LEN, NULL, FI_ADDR_UNSPEC, 1, 0, CONTEXT(1)));
            if (way == 2 && len <= info->tx_attr->inject_size) {
                RETRY(fi_tinject(a.ep, from, len, b.address, 1));
            } else {
                OK(fi_tsend(a.ep, way ? from : sent, len, NULL, b.address, 1, CONTEXT(2)));
                expect(a, 2, 0);
            }
            EQUAL(expect(b, 1, 0).len, len);
            assert_holds(to, len);
            gpu_free(to);
        }
    }
}

static void writes_and_reads_reach_a_region_on_the_device(void) {
    char *from = on_gpu(sent, LEN), *region = blank(), *to = blank();
    struct fid_mr *mr;
    struct fi_mr_attr attributes = {.mr_iov = &(struct iovec){region, LEN},
                                    .iov_count = 1,
                                    .access = FI_REMOTE_READ | FI_REMOTE_WRITE,
                                    .requested_key = 5,
                                    .iface = FI_HMEM_CUDA};
    OK(fi_mr_regattr(domain, &attributes, 0, &mr));
    for (size_t len = 3; len <= LEN; len *= 100) {
        OK(fi_write(a.ep, from, len, NULL, b.address, 0, 5, CONTEXT(1)));
        expect(a, 1, 0);
        OK(fi_read(a.ep, to, len, NULL, b.address, 0, 5, CONTEXT(2)));
        expect(a, 2, 0);
        assert_holds(to, len);
    }
    EQUAL(fi_atomic(a.ep, from, 1, NULL, b.address, 0, 5, FI_UINT64, FI_SUM, NULL), -FI_EOPNOTSUPP);
    struct fi_msg many = {.msg_iov = &(struct iovec){to, LEN}, .iov_count = 1, .addr = a.address};
    EQUAL(fi_recvmsg(b.ep, &many, FI_MULTI_RECV), -FI_EOPNOTSUPP);
    OK(fi_close(&mr->fid));
}

int main(void) {
    use_gpu();
    for (int i = 0; i < LEN; i++) sent[i] = i % 251 + 1;
    RUN(messages_go_between_any_two_kinds_of_memory, .with = FI_HMEM);
    RUN(writes_and_reads_reach_a_region_on_the_device, .with = FI_HMEM);
    return passed();
}
