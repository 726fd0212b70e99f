/* Device memory through the C interface. */
#include "../../ports/c/tests/pair.h"
#include "driver.h"

enum { BLOCK = 100, STRIDE = 256, BLOCKS = 3000, LEN = BLOCK * BLOCKS, ROOM = STRIDE * BLOCKS };
static char host[ROOM];

static void a_whole_buffer_fills_blocks_and_a_region(void) {
    use_gpu();
    unsigned char *bytes = pattern(1, LEN);
    char *memory = leads ? on_gpu(host, ROOM) : on_gpu(bytes, LEN);
    REQUIRE(prepost_memory_kind(memory) == PREPOST_CUDA && prepost_memory_kind(host) == 0);
    prepost_buffer buffer = SIZED(prepost_buffer, .data = host, .len = LEN, .flags = PREPOST_CUDA);
    prepost_to to = SIZED(prepost_to, .peer = peer);
    FAILS(prepost_start_send_to(ep, &to, &buffer, NULL, NULL), PREPOST_INVALID, "not CUDA's");
    buffer.data = memory;
    if (leads) buffer.len = BLOCK, buffer.blocks = BLOCKS, buffer.stride = STRIDE;
    STARTED(leads ? prepost_start_recv_matching(ep, &SIZED(prepost_filter, .peer = peer), &buffer,
                                                NULL, NULL)
                  : prepost_start_send_to(ep, &to, &buffer, NULL, NULL));
    REQUIRE(next_completion().status == PREPOST_OK);

    uint64_t key = 1;
    if (leads) {
        gpu_copy(host, memory, ROOM);
        for (int n = 0; n < BLOCKS; n++)
            REQUIRE(!memcmp(host + n * STRIDE, bytes + n * BLOCK, BLOCK) &&
                    !host[n * STRIDE + BLOCK]);
        OK(prepost_register(ep, memory, ROOM, PREPOST_WRITE | PREPOST_CUDA, &key));
    }
    meet();
    if (!leads) {
        STARTED(prepost_start_put(ep, &SIZED(prepost_place, peer, key, 0), &buffer, NULL, NULL));
        REQUIRE(next_completion().status == PREPOST_OK);
    }
    meet();
    gpu_copy(host, memory, LEN);
    REQUIRE(is_pattern(host, 1, LEN));
}

int main(int argc, char **argv) {
    static const scenario all[] = {SCENARIO(a_whole_buffer_fills_blocks_and_a_region)};
    return play(argc, argv, all, COUNT(all));
}
