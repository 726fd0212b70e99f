// prepost: tagged messages and one-sided operations over shared memory, TCP and RDMA verbs.
// Build with `cc app.c $(pkg-config --cflags --libs prepost)`. The manual's page is docs/porting.md.
//
// Results. A call returns a prepost_status. A negative one is an error, and prepost_error_message()
// names its cause. A null pointer where one is needed, and a handle, peer, request, claim or key
// that is stale or belongs to another endpoint, are errors too.
//
// Threads. One thread at a time may use an endpoint. It runs no thread of its own: messages move
// during its calls.
//
// Structs. Each begins with `size`. Set that to the struct's sizeof, and zero what you do not use:
//     prepost_to to = {.size = sizeof to, .peer = peer, .tag = 7};
// A later release may add fields, and programs that were built before it keep working.
//
// Buffers. A call that blocks is done with its buffer when it returns. A call that starts a request
// has the buffer until the request completes or the endpoint is closed.
//
// Timeouts are in nanoseconds. A negative one, such as PREPOST_FOREVER, is none.
//
// This file is generated from ports/c/src: see ports/c/tests/header.rs.


#ifndef PREPOST_H
#define PREPOST_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/uio.h>

// As a timeout: none.
#define PREPOST_FOREVER -1

// Room for the text form of any address, with its terminator.
#define PREPOST_ADDRESS_TEXT 160

// The memory is CUDA's. Finish the kernels that use it first. The driver is loaded on first use.
#define PREPOST_CUDA 256

// The message has no tag, and only a receive with this flag takes it.
#define PREPOST_UNTAGGED 1

// The message carries 64 bits of `data` beside its payload.
#define PREPOST_WITH_DATA 2

// The send completes when the peer's endpoint has the message, and not once its buffer is free.
#define PREPOST_UNTIL_DELIVERED 4

// The send completes when the message has matched a receive.
#define PREPOST_UNTIL_MATCHED 8

// The filter takes the message that `claim` names, and its other fields do not count.
#define PREPOST_CLAIMED 16

// The request has matched a message, whose envelope is in the completion, even if it then failed.
#define PREPOST_MATCHED 32

// It is one message of prepost_start_recv_many(), whose request stays open.
#define PREPOST_PART 64

// The payload is the caller's until prepost_release().
#define PREPOST_LENT 128

// Peers may get from the region.
#define PREPOST_READ 1

// Peers may put to it. An atomic that both changes and returns values needs both rights.
#define PREPOST_WRITE 2

// Has prepost_register() draw a key that no peer can guess.
#define PREPOST_RANDOM_KEY 18446744073709551615ull

// The types that atomics work on, in the host's byte order.
typedef enum {
    PREPOST_INT8,
    PREPOST_UINT8,
    PREPOST_INT16,
    PREPOST_UINT16,
    PREPOST_INT32,
    PREPOST_UINT32,
    PREPOST_INT64,
    PREPOST_UINT64,
    PREPOST_INT128,
    PREPOST_UINT128,
    PREPOST_FLOAT,
    PREPOST_DOUBLE,
    PREPOST_COMPLEX_FLOAT,
    PREPOST_COMPLEX_DOUBLE,
} prepost_element;

// What an atomic makes of each element. Integer arithmetic wraps.
typedef enum {
    PREPOST_MIN,
    PREPOST_MAX,
    PREPOST_SUM,
    PREPOST_PRODUCT,
    PREPOST_LOGICAL_OR,
    PREPOST_LOGICAL_AND,
    PREPOST_LOGICAL_XOR,
    PREPOST_BIT_OR,
    PREPOST_BIT_AND,
    PREPOST_BIT_XOR,
    // No change. It needs no operands.
    PREPOST_LOAD,
    // The operand.
    PREPOST_STORE,
    // The operand, if the comparand equals the old value. The next five compare in that order too.
    PREPOST_SWAP_IF_EQUAL,
    PREPOST_SWAP_IF_NOT_EQUAL,
    PREPOST_SWAP_IF_LESS_OR_EQUAL,
    PREPOST_SWAP_IF_LESS,
    PREPOST_SWAP_IF_GREATER_OR_EQUAL,
    PREPOST_SWAP_IF_GREATER,
    // The operand's bits where the comparand has ones.
    PREPOST_MASKED_SWAP,
} prepost_operation;

// One end of any number of conversations.
typedef struct prepost_endpoint prepost_endpoint;

// What a call returns: one of the values below. More errors may be added.
typedef int prepost_status;

// An endpoint's name for one of its peers. It never comes to mean another.
typedef uint64_t prepost_peer;

// What a peer needs in order to reach an endpoint. Pass its bytes on by any private means: whoever
// has them can send to the endpoint.
typedef struct {
    uint8_t bytes[64];
} prepost_address;

// News of a peer.
typedef struct {
    size_t size;
    prepost_peer peer;
    // Why it has failed, or else NULL. It lasts until the endpoint's next event is taken.
    const char *message;
    // PREPOST_OK if it has connected, PREPOST_PEER_CLOSED or PREPOST_PEER_FAILED.
    prepost_status status;
} prepost_peer_event;

// Where a message goes, and what it carries besides its payload.
typedef struct {
    size_t size;
    prepost_peer peer;
    uint64_t tag;
    uint64_t data;
    // PREPOST_UNTAGGED, PREPOST_WITH_DATA, PREPOST_UNTIL_DELIVERED and PREPOST_UNTIL_MATCHED.
    uint64_t flags;
} prepost_to;

// Names an operation from its start until its completion is taken.
typedef uint64_t prepost_request;

// Callbacks that copy straight between a message's frames and a buffer that only the caller can
// walk, such as an MPI datatype. They run inside the endpoint's calls, so they must neither block nor
// use the endpoint. Offsets mostly rise, but a range comes again if its link breaks.
typedef struct {
    size_t size;
    // For a send: fills `frame` with the `len` bytes from `offset` on.
    void (*pack)(void *state, size_t offset, void *frame, size_t len);
    // For a receive: takes the `len` bytes that belong at `offset`. `frame` is used again at once.
    void (*unpack)(void *state, size_t offset, const void *frame, size_t len);
    // Optional, for a send: whether the range can be packed now. If not, each poll asks again.
    bool (*prepare)(void *state, size_t offset, size_t len);
    // Optional, asked at each poll once all is copied. PREPOST_STARTED holds the completion back,
    // PREPOST_OK lets it go, and anything else fails the request with PREPOST_SYSTEM.
    prepost_status (*finish)(void *state);
} prepost_packing;

// A buffer of any kind. Give one of `data`, `pieces` and `packing`. The struct, the list of pieces
// and the callbacks are copied.
typedef struct {
    size_t size;
    // One piece of `len` bytes.
    void *data;
    size_t len;
    // Up to 1,024 pieces, one after another.
    const struct iovec *pieces;
    size_t piece_count;
    // `len` bytes behind callbacks, which are given `state`.
    const prepost_packing *packing;
    void *state;
    // PREPOST_CUDA if `data` or the pieces are device, managed or pinned memory, and otherwise 0.
    uint64_t flags;
    // Only with that flag: `data` is the first of so many blocks, each of `len` bytes, which begin
    // `stride` bytes apart. 0 stands for one.
    size_t blocks;
    ptrdiff_t stride;
} prepost_buffer;

// What is known of a message besides its payload.
typedef struct {
    size_t size;
    prepost_peer peer;
    uint64_t tag;
    // Its length as sent, whatever the buffer held.
    uint64_t len;
    uint64_t data;
    // PREPOST_WITH_DATA, if `data` counts.
    uint64_t flags;
} prepost_envelope;

// Which messages a receive takes. One peer's messages match in the order of sending.
typedef struct {
    size_t size;
    // The sender, or PREPOST_ANY_PEER. A receive from a named peer fails if that peer is lost.
    prepost_peer peer;
    uint64_t tag;
    // The bits in which a message's tag may differ.
    uint64_t ignore;
    // From prepost_claim().
    uint64_t claim;
    // PREPOST_UNTAGGED or PREPOST_CLAIMED.
    uint64_t flags;
} prepost_filter;

// The end of a request.
typedef struct {
    size_t size;
    // What the request was started with.
    void *context;
    // PREPOST_MATCHED, PREPOST_WITH_DATA, PREPOST_PART and PREPOST_LENT.
    uint32_t flags;
    // How it went.
    prepost_status status;
    // With PREPOST_MATCHED, these four are the envelope.
    prepost_peer peer;
    uint64_t tag;
    uint64_t len;
    uint64_t data;
    // Only with PREPOST_PART or PREPOST_LENT: where the message is, and which request took it.
    void *payload;
    prepost_request request;
    // Only with an error: its cause. It lasts until completions are next taken from the endpoint.
    const char *message;
} prepost_completion;

// Where in a peer's memory a one-sided operation begins.
typedef struct {
    size_t size;
    prepost_peer peer;
    // One of its regions.
    uint64_t key;
    // Bytes from the start of that region.
    uint64_t offset;
} prepost_place;

// An operation on `count` elements that lie side by side. Each changes atomically.
typedef struct {
    size_t size;
    // A prepost_operation.
    int operation;
    // A prepost_element.
    int element;
    size_t count;
    // Copied before the call returns, like `comparands`.
    const void *operands;
    // For the swaps only.
    const void *comparands;
    // Where the old values go, or NULL.
    void *results;
} prepost_atomic;

// What an endpoint has done, and what it holds now.
typedef struct {
    size_t size;
    uint64_t messages_sent;
    uint64_t messages_received;
    // Those that arrived before their receive.
    uint64_t messages_unexpected;
    // Those of the sent that went in one frame, in several, and with their envelope ahead.
    uint64_t eager;
    uint64_t packetized;
    uint64_t rendezvous;
    // On all rails.
    uint64_t bytes_sent;
    uint64_t puts;
    uint64_t gets;
    uint64_t atomics;
    uint64_t peers_connected;
    uint64_t peers_failed;
    // Those whose completions have not been taken.
    uint64_t open_requests;
    // Unexpected messages now, and what they take of the budget.
    uint64_t messages_held;
    uint64_t bytes_held;
} prepost_counters;

// It is done.
#define PREPOST_OK 0

// A request has been started, and its completion will follow.
#define PREPOST_STARTED 1

// There is no such message or event yet.
#define PREPOST_NOTHING 2

// The peer has no room now, and nothing was sent. Call prepost_progress() and try again.
#define PREPOST_WOULD_BLOCK -1

// The deadline passed. A receive has taken no message, and a send is never received.
#define PREPOST_TIMED_OUT -2

// The request was cancelled before it matched.
#define PREPOST_CANCELLED -3

// The message was longer than the buffer, which holds its beginning.
#define PREPOST_TRUNCATED -4

// The peer has closed its endpoint.
#define PREPOST_PEER_CLOSED -5

// The peer has died, has gone silent or cannot be reached.
#define PREPOST_PEER_FAILED -6

// The target refused the access, and is unchanged.
#define PREPOST_REFUSED -7

// A stated limit was passed. Trying again does not help.
#define PREPOST_LIMIT -8

// There is no such setting, or it does not accept the value.
#define PREPOST_BAD_SETTING -9

// An argument makes no sense.
#define PREPOST_INVALID -10

// The operating system or a device refused something.
#define PREPOST_SYSTEM -11

// A fault in prepost. The endpoint can only be closed.
#define PREPOST_INTERNAL -12

// As the source of a receive: whoever sends.
#define PREPOST_ANY_PEER 18446744073709551615ull

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The cause of the last error that a call returned on this thread. It names the peer, the rail or
// the setting. The text lasts until this is called again after another error.
const char *prepost_error_message(void);

// The name of a status, such as "PREPOST_TIMED_OUT".
const char *prepost_status_name(prepost_status status);

// The version of the library that is loaded, such as "0.1.0".
const char *prepost_version(void);

// Opens an endpoint. `settings` is NULL, or a list that ends with NULL. An entry such as
// "budget=8MiB" overrides the variable PREPOST_BUDGET, and "budget?=8MiB" gives way to it.
// `prepost settings` lists them all. Warnings go to standard error, as PREPOST_LOG allows.
prepost_status prepost_open(const char *const *settings, prepost_endpoint **endpoint);

// As prepost_open(), and waits for every rank of the job to do the same. A process can do so once.
// It works under `prepost run`, MPICH's `mpiexec` and `srun --mpi=pmi2`. A process that no launcher
// started is a job of one.
prepost_status prepost_join(const char *const *settings, prepost_endpoint **endpoint);

// Waits until all that was sent has been delivered, and frees the endpoint with its requests,
// regions and loans, whatever the result. An error means that something may not have arrived.
// After PREPOST_SYSTEM, a peer that was stopped in mid-copy may still touch an open request's buffer.
prepost_status prepost_close(prepost_endpoint *endpoint,
                             int64_t timeout);

// This process's rank in its job, and the number of ranks. Either pointer may be NULL.
prepost_status prepost_job(prepost_endpoint *endpoint, int *rank, int *size);

// The peer that has `rank` in the job.
prepost_status prepost_peer_of(prepost_endpoint *endpoint, int rank, prepost_peer *peer);

// The rank that `peer` has in the job.
prepost_status prepost_rank_of(prepost_endpoint *endpoint, prepost_peer peer, int *rank);

// The endpoint's own address.
prepost_status prepost_own_address(prepost_endpoint *endpoint, prepost_address *address);

// The address of a peer, be it inserted or one that sent to us first.
prepost_status prepost_peer_address(prepost_endpoint *endpoint,
                                    prepost_peer peer,
                                    prepost_address *address);

// Writes an address as text, for a file or a command line.
prepost_status prepost_address_to_text(const prepost_address *address, char *text, size_t capacity);

// Undoes prepost_address_to_text().
prepost_status prepost_address_from_text(const char *text, prepost_address *address);

// Names the peer at `address`, which may be our own. The same address gives the same peer, even
// if it has sent to us already. The connection is made on first use.
prepost_status prepost_insert(prepost_endpoint *endpoint,
                              const prepost_address *address,
                              prepost_peer *peer);

// Undoes prepost_insert(): the endpoint may forget the peer some time after it has left.
prepost_status prepost_forget(prepost_endpoint *endpoint, prepost_peer peer);

// A small number, for tables that the caller keeps for each inserted peer. These count up from
// zero, and are the numbers by which error messages name peers.
size_t prepost_peer_index(prepost_peer peer);

// Takes the oldest news of a peer, or gives PREPOST_NOTHING once the timeout has passed. The first
// call begins with the peers that are known then. From there on each event is kept until it is taken.
prepost_status prepost_next_peer_event(prepost_endpoint *endpoint,
                                       prepost_peer_event *event,
                                       int64_t timeout);

// PREPOST_CUDA for device or managed memory and 0 for any other, for a caller that has not been told.
// It costs a call of the driver, and does not load that.
uint64_t prepost_memory_kind(const void *data);

// Sends a message, and blocks until its buffer is free. One that is long, or past the receiver's
// budget, waits for its receive. Only a send with no timeout can go in a single copy.
prepost_status prepost_send(prepost_endpoint *endpoint,
                            prepost_peer peer,
                            uint64_t tag,
                            const void *data,
                            size_t len,
                            int64_t timeout);

// As prepost_send(), with flags and data.
prepost_status prepost_send_to(prepost_endpoint *endpoint,
                               const prepost_to *to,
                               const void *data,
                               size_t len,
                               int64_t timeout);

// Copies a message of up to 1,024 bytes to the peer, with no request. PREPOST_WOULD_BLOCK lasts
// while the connection is being made, and for as long as the peer's budget is full.
prepost_status prepost_try_send(prepost_endpoint *endpoint,
                                const prepost_to *to,
                                const void *data,
                                size_t len);

// Starts a send. PREPOST_OK means that it is complete already, and no completion follows.
// After PREPOST_STARTED one follows, with `context`. `request` may be NULL, here and elsewhere.
// The loss of the peer shows in the completion.
prepost_status prepost_start_send(prepost_endpoint *endpoint,
                                  prepost_peer peer,
                                  uint64_t tag,
                                  const void *data,
                                  size_t len,
                                  void *context,
                                  prepost_request *request);

// As prepost_start_send(), with flags, data and any kind of buffer.
prepost_status prepost_start_send_to(prepost_endpoint *endpoint,
                                     const prepost_to *to,
                                     const prepost_buffer *buffer,
                                     void *context,
                                     prepost_request *request);

// Blocks until a message with `tag` from `peer`, which may be PREPOST_ANY_PEER, is in the buffer.
// `envelope` may be NULL. It is filled only on success.
prepost_status prepost_recv(prepost_endpoint *endpoint,
                            prepost_peer peer,
                            uint64_t tag,
                            void *data,
                            size_t capacity,
                            prepost_envelope *envelope,
                            int64_t timeout);

// As prepost_recv(), with any filter.
prepost_status prepost_recv_matching(prepost_endpoint *endpoint,
                                     const prepost_filter *filter,
                                     void *data,
                                     size_t capacity,
                                     prepost_envelope *envelope,
                                     int64_t timeout);

// Starts a receive, and gives PREPOST_STARTED. Its completion has `context` and the envelope.
prepost_status prepost_start_recv(prepost_endpoint *endpoint,
                                  prepost_peer peer,
                                  uint64_t tag,
                                  void *data,
                                  size_t capacity,
                                  void *context,
                                  prepost_request *request);

// As prepost_start_recv(), with any filter and any kind of buffer.
prepost_status prepost_start_recv_matching(prepost_endpoint *endpoint,
                                           const prepost_filter *filter,
                                           const prepost_buffer *buffer,
                                           void *context,
                                           prepost_request *request);

// Starts a receive with no buffer, for a message of any length up to the setting `lend_limit`. Its
// completion lends the `payload`, which counts against the budget until prepost_release().
prepost_status prepost_start_recv_lent(prepost_endpoint *endpoint,
                                       const prepost_filter *filter,
                                       void *context,
                                       prepost_request *request);

// Gives back the payload that the completion of `request` has lent.
prepost_status prepost_release(prepost_endpoint *endpoint, prepost_request request);

// Starts a receive that takes message after message into one buffer, each at a multiple of 8 bytes,
// until less than `min_free` is left. Each message has a completion with PREPOST_PART, and the
// request's own comes after them all.
prepost_status prepost_start_recv_many(prepost_endpoint *endpoint,
                                       const prepost_filter *filter,
                                       void *data,
                                       size_t capacity,
                                       size_t min_free,
                                       void *context,
                                       prepost_request *request);

// The envelope of the message that a receive with `filter` would take now, or PREPOST_NOTHING.
// It polls once if there is none.
prepost_status prepost_probe(prepost_endpoint *endpoint,
                             const prepost_filter *filter,
                             prepost_envelope *envelope);

// As prepost_probe(), and keeps the message from every other receive. Receive it with
// PREPOST_CLAIMED, or discard it.
prepost_status prepost_claim(prepost_endpoint *endpoint,
                             const prepost_filter *filter,
                             prepost_envelope *envelope,
                             uint64_t *claim);

// Drops a claimed message. Its sender sees it as received.
prepost_status prepost_discard(prepost_endpoint *endpoint, uint64_t claim);

// Takes up to `capacity` completions, oldest first, and returns how many, or an error. If there is
// none it polls until the timeout, and then returns 0; a timeout of 0 polls once. Set `size` in the
// first element only. A request's failure is in its completion, and is not this call's.
int prepost_wait_any(prepost_endpoint *endpoint,
                     prepost_completion *completions,
                     int capacity,
                     int64_t timeout);

// Waits for the completion of one request, and returns the request's own status. `completion` may
// be NULL. After PREPOST_TIMED_OUT the request is still open; a timeout of 0 polls once.
prepost_status prepost_wait(prepost_endpoint *endpoint,
                            prepost_request request,
                            prepost_completion *completion,
                            int64_t timeout);

// Tries to stop a send or a receive that has not matched. The request completes either way: with
// PREPOST_CANCELLED if nothing was or will be received, and otherwise as usual.
prepost_status prepost_cancel(prepost_endpoint *endpoint, prepost_request request);

// Reads what has arrived and sends what can go, and gives PREPOST_NOTHING if that was nothing. It
// never blocks. Peers need it even while no request is open here: for credit, puts and gets.
prepost_status prepost_progress(prepost_endpoint *endpoint);

// For a caller that spins, after a poll that found nothing: gives the core away if another process
// is waiting for it.
prepost_status prepost_pause(prepost_endpoint *endpoint);

// Makes progress until something has happened. It spins at first, and then sleeps.
prepost_status prepost_park(prepost_endpoint *endpoint, int64_t timeout);

// The file descriptor that becomes readable when an armed endpoint has something to do, for `poll`
// or `epoll`. It is the endpoint's: neither read nor close it.
prepost_status prepost_descriptor(prepost_endpoint *endpoint, int *descriptor);

// Prepares for the caller to sleep on the descriptor, and gives the most milliseconds that it may.
// That is 0 if something has just happened. Any other call on the endpoint undoes this.
prepost_status prepost_arm(prepost_endpoint *endpoint, int *milliseconds);

// Opens memory to peers, which reach it by `*key` whenever the endpoint is polled. Pass the key that
// you want there, or PREPOST_RANDOM_KEY. For a GPU's memory, add PREPOST_CUDA to the rights.
// The memory must stay mapped until it is deregistered.
prepost_status prepost_register(prepost_endpoint *endpoint,
                                void *data,
                                size_t len,
                                int rights,
                                uint64_t *key);

// Refuses later operations on a region, and waits until no peer can touch its memory. After
// PREPOST_TIMED_OUT one still can, so call it again.
prepost_status prepost_deregister(prepost_endpoint *endpoint, uint64_t key, int64_t timeout);

// Writes to a peer's region, and blocks until the bytes are there. After PREPOST_TIMED_OUT all of
// them are written or none, which a later flush waits for.
prepost_status prepost_put(prepost_endpoint *endpoint,
                           const prepost_place *to,
                           const void *data,
                           size_t len,
                           int64_t timeout);

// Fills the buffer from a peer's region.
prepost_status prepost_get(prepost_endpoint *endpoint,
                           const prepost_place *from,
                           void *data,
                           size_t len,
                           int64_t timeout);

// Copies up to 1,024 bytes to a peer's region, with no request, or gives PREPOST_WOULD_BLOCK. If the
// peer refuses them, the next flush says so.
prepost_status prepost_try_put(prepost_endpoint *endpoint,
                               const prepost_place *to,
                               const void *data,
                               size_t len);

// Starts a put, and gives PREPOST_STARTED. Like every one-sided request, it completes once the peer
// has applied or refused it, after the earlier ones on that peer, and cannot be cancelled.
prepost_status prepost_start_put(prepost_endpoint *endpoint,
                                 const prepost_place *to,
                                 const prepost_buffer *buffer,
                                 void *context,
                                 prepost_request *request);

// Starts a get, and gives PREPOST_STARTED.
prepost_status prepost_start_get(prepost_endpoint *endpoint,
                                 const prepost_place *from,
                                 const prepost_buffer *buffer,
                                 void *context,
                                 prepost_request *request);

// Blocks until all earlier one-sided operations on `peer` are done.
prepost_status prepost_flush(prepost_endpoint *endpoint, prepost_peer peer, int64_t timeout);

// Starts a flush, and gives PREPOST_STARTED.
prepost_status prepost_start_flush(prepost_endpoint *endpoint,
                                   prepost_peer peer,
                                   void *context,
                                   prepost_request *request);

// Starts an atomic, and gives PREPOST_STARTED. It runs on the peer's CPU, when that polls. Our atomics
// on one peer take effect in the order in which they were started.
prepost_status prepost_start_atomic(prepost_endpoint *endpoint,
                                    const prepost_place *at,
                                    const prepost_atomic *atomic,
                                    void *context,
                                    prepost_request *request);

// Applies a prepost_operation that needs no comparand to one uint64_t, and blocks for its `old`
// value, which may be NULL. After PREPOST_TIMED_OUT it may still take effect.
prepost_status prepost_fetch(prepost_endpoint *endpoint,
                             const prepost_place *at,
                             int operation,
                             uint64_t operand,
                             uint64_t *old,
                             int64_t timeout);

// As prepost_fetch(), and replaces the value with `desired` if it equals `expected`.
prepost_status prepost_compare_swap(prepost_endpoint *endpoint,
                                    const prepost_place *at,
                                    uint64_t expected,
                                    uint64_t desired,
                                    uint64_t *old,
                                    int64_t timeout);

// The counters as they stand. The setting `stats` has more of them written to a file on closing.
prepost_status prepost_read_counters(prepost_endpoint *endpoint, prepost_counters *counters);

// Reads a counter or a live setting of `peer`, which may be this endpoint. `prepost reg list` has
// their names.
prepost_status prepost_read_register(prepost_endpoint *endpoint,
                                     prepost_peer peer,
                                     const char *name,
                                     uint64_t *value,
                                     int64_t timeout);

// Changes a live setting of `peer`, such as "budget". By default only the same user on the same host may.
prepost_status prepost_write_register(prepost_endpoint *endpoint,
                                      prepost_peer peer,
                                      const char *name,
                                      uint64_t value,
                                      int64_t timeout);

// Zeroed memory to send from, which a peer on this host reads with one plain copy, and which verbs
// registers once. A peer that has read part of it can read all of it. Each takes a file descriptor,
// so make a few and keep them.
prepost_status prepost_alloc_shared(size_t len, void **data);

// Frees what prepost_alloc_shared() gave.
prepost_status prepost_free_shared(void *data);

// For an MPI that has hooks on munmap and its kin: promises to call prepost_report_unmapping() from
// now on. A buffer that goes over verbs again and again is then registered once.
void prepost_promise_unmappings(void);

// Says that pages are about to be unmapped, replaced, moved or discarded. It takes no lock and
// allocates nothing, so any thread may call it from within an allocator.
void prepost_report_unmapping(void *data, size_t len);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* PREPOST_H */
