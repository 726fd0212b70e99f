/* A stand-in for libcuda.so.1, at least as strict as the real one, so that CI can test device
 * memory.
 *
 * Device addresses fault when the CPU touches them, and are used again after a free. Copies happen
 * late: at the third query of an event behind them, or at a wait. Each thread has its own stack of
 * contexts. Memory is a memfd, which IPC opens through /proc. What the real driver leaves undefined
 * aborts. There are two GPUs, and CUDA_VISIBLE_DEVICES chooses among them by number.
 *
 * The stand_in_* functions at the end let a test cause failures and count what is left. */
#define _GNU_SOURCE
#include <cuda.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { GPUS = 2, ALLOCATIONS = 8192, PAGE = 65536, LATENESS = 3, MAX_PITCH = 1 << 20 };
static const size_t ADDRESSES = (size_t)64 << 30;

typedef enum { VACANT, DEVICE, POOL, MANAGED, PINNED, REGISTERED, IMPORTED } kind;

typedef struct {
    kind kind;
    char *address, *bytes;
    size_t len;
    int fd, gpu, opens, copies;
    unsigned long long id;
    CUcontext context;
    /* For an import: the exporter's process, and its address there. */
    int owner;
    char *origin;
} allocation;

typedef struct copy {
    struct copy *next;
    allocation *ends[2];
    char *to, *from;
    size_t width, height, to_pitch, from_pitch;
    bool fails;
} copy;

struct CUctx_st {
    int gpu;
};

struct CUstream_st {
    CUcontext context;
    copy *first, **last;
    unsigned long started, ended, failed;
    struct CUstream_st *next;
};

struct CUevent_st {
    CUcontext context;
    CUstream stream;
    unsigned long after, upto;
    int queries;
};

typedef struct {
    int process, fd, gpu;
    size_t len;
    unsigned long long id;
    char *address;
} handle;

static pthread_mutex_t mutex = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static int visible[GPUS], visible_count, started_by, used;
static struct CUctx_st primaries[GPUS];
static char *space;
static allocation all[ALLOCATIONS];
static CUstream streams;
static unsigned long long last_id;
static long copy_calls, copies_before_failure = -1, opens_to_refuse;
static CUresult refusal;
static bool frozen;
static __thread CUcontext stack[16];
static __thread int depth;

static void unlock(int *held) { (void)held, pthread_mutex_unlock(&mutex); }
#define LOCKED                                                                                     \
    __attribute__((cleanup(unlock))) int held = pthread_mutex_lock(&mutex);                        \
    if (started_by != getpid()) return CUDA_ERROR_NOT_INITIALIZED
#define IN_CONTEXT                                                                                 \
    LOCKED;                                                                                        \
    if (!current()) return CUDA_ERROR_INVALID_CONTEXT

static CUcontext current(void) { return depth ? stack[depth - 1] : NULL; }

static void undefined(const char *what) {
    fprintf(stderr, "the stand-in for CUDA: %s\n", what);
    abort();
}

/* ---- Devices and contexts ---- */

CUresult cuInit(unsigned flags) {
    __attribute__((cleanup(unlock))) int held = pthread_mutex_lock(&mutex);
    /* As with the real one, a forked child cannot go on. */
    if (started_by) return started_by == getpid() ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    for (const char *at = list ? list : "0,1"; *at && visible_count < GPUS; at++)
        if (*at >= '0' && *at < '0' + GPUS) visible[visible_count++] = *at - '0';
    if (flags || !visible_count) return flags ? CUDA_ERROR_INVALID_VALUE : CUDA_ERROR_NO_DEVICE;
    for (int i = 0; i < GPUS; i++) primaries[i].gpu = i;
    space = mmap(NULL, ADDRESSES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    started_by = getpid();
    return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char **text) {
    *text = error == CUDA_ERROR_ECC_UNCORRECTABLE ? "uncorrectable ECC error encountered"
            : error == CUDA_ERROR_NO_DEVICE       ? "no CUDA-capable device is detected"
                                                  : NULL;
    return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

#define ON_DEVICE(result)                                                                          \
    LOCKED;                                                                                        \
    if (device < 0 || device >= visible_count) return CUDA_ERROR_INVALID_DEVICE;                   \
    return (result), CUDA_SUCCESS

CUresult cuDeviceGetCount(int *count) {
    LOCKED;
    return *count = visible_count, CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *out, int device) { ON_DEVICE(*out = device); }

CUresult cuDeviceGetName(char *name, int len, CUdevice device) {
    ON_DEVICE(snprintf(name, len, "Stand-in %d", visible[device]));
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device) {
    ON_DEVICE(memset(uuid, 0xa0 + visible[device], sizeof *uuid));
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute which, CUdevice device) {
    ON_DEVICE(*value = which == CU_DEVICE_ATTRIBUTE_MAX_PITCH
                           ? MAX_PITCH
                           : which == CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    ON_DEVICE(*context = &primaries[device]);
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active) {
    ON_DEVICE((*flags = 0, *active = 1));
}

CUresult cuCtxCreate(CUcontext *context, unsigned flags, CUdevice device) {
    ON_DEVICE(((void)flags, *context = malloc(sizeof **context), (*context)->gpu = device,
               cuCtxPushCurrent(*context)));
}

CUresult cuCtxPushCurrent(CUcontext context) {
    LOCKED;
    if (depth == sizeof stack / sizeof *stack) undefined("contexts are pushed and never popped");
    return context ? (stack[depth++] = context, CUDA_SUCCESS) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
    IN_CONTEXT;
    if (context) *context = current();
    return depth--, CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
    LOCKED;
    depth -= depth > 0;
    return context ? cuCtxPushCurrent(context) : CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
    LOCKED;
    return *context = current(), CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device) {
    IN_CONTEXT;
    return *device = current()->gpu, CUDA_SUCCESS;
}

/* ---- Streams and events ---- */

static void run(CUstream stream, unsigned long upto) {
    while (stream->ended < upto) {
        copy *it = stream->first;
        if (!(stream->first = it->next)) stream->last = &stream->first;
        stream->ended++;
        if (it->fails) stream->failed = stream->ended;
        for (size_t row = 0; row < it->height && !it->fails; row++)
            memmove(it->to + row * it->to_pitch, it->from + row * it->from_pitch, it->width);
        for (int end = 0; end < 2; end++)
            if (it->ends[end]) it->ends[end]->copies--;
        free(it);
    }
}

static CUresult run_and_report(CUstream stream, unsigned long after, unsigned long upto) {
    run(stream, upto);
    bool failed = after < stream->failed && stream->failed <= upto;
    if (failed) stream->failed = 0;
    return failed ? CUDA_ERROR_ECC_UNCORRECTABLE : CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    IN_CONTEXT;
    (void)flags, *stream = malloc(sizeof **stream);
    **stream = (struct CUstream_st){current(), NULL, &(*stream)->first, .next = streams};
    return streams = *stream, CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
    LOCKED;
    return stream ? run_and_report(stream, 0, stream->started) : CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) { return cuStreamSynchronize(stream); }

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    IN_CONTEXT;
    (void)flags, *event = calloc(1, sizeof **event);
    return (*event)->context = current(), CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) { return free(event), CUDA_SUCCESS; }

CUresult cuEventRecord(CUevent event, CUstream stream) {
    IN_CONTEXT;
    if (!stream || event->context != stream->context) return CUDA_ERROR_INVALID_HANDLE;
    *event = (struct CUevent_st){event->context, stream, stream->ended, stream->started, 0};
    return CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent event) {
    LOCKED;
    return event->stream ? run_and_report(event->stream, event->after, event->upto) : CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event) {
    LOCKED;
    bool is_late = event->stream && event->stream->ended < event->upto;
    if (is_late && (frozen || ++event->queries < LATENESS)) return CUDA_ERROR_NOT_READY;
    return cuEventSynchronize(event);
}

/* ---- Memory ---- */

static allocation *around(CUdeviceptr address) {
    for (allocation *it = all; it < all + used; it++)
        if (it->kind && address - (CUdeviceptr)it->address < it->len) return it;
    return NULL;
}

/* The lowest that are free, so that a new allocation takes the place of the last. */
static char *free_addresses(size_t len) {
    char *address = space;
    for (allocation *it = all; it < all + used; it++) {
        if (it->kind && it->address < address + len && address < it->address + it->len) {
            address = it->address + (it->len / PAGE + 1) * PAGE;
            it = all - 1;
        }
    }
    return address + len <= space + ADDRESSES ? address : NULL;
}

static CUresult enter(allocation made, CUdeviceptr *address) {
    allocation *it = all;
    while (it < all + ALLOCATIONS && it->kind) it++;
    if (it == all + ALLOCATIONS || !made.address || made.bytes == MAP_FAILED)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *it = made;
    used += it == all + used;
    return *address = (CUdeviceptr)made.address, CUDA_SUCCESS;
}

static CUresult allocate(CUdeviceptr *address, size_t len, kind kind) {
    IN_CONTEXT;
    if (len == 0 || len > ADDRESSES)
        return len ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_ERROR_INVALID_VALUE;
    int fd = memfd_create("stand-in", MFD_CLOEXEC);
    if (fd < 0 || ftruncate(fd, len)) return CUDA_ERROR_OUT_OF_MEMORY;
    char *bytes = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    /* Like the real one's, new memory is not zero. */
    if (bytes != MAP_FAILED) memset(bytes, 0xdd, len < PAGE ? len : PAGE);
    char *seen_at = kind == DEVICE || kind == POOL ? free_addresses(len) : bytes;
    return enter((allocation){kind, seen_at, bytes, len, fd, current()->gpu, .id = ++last_id,
                              .context = kind == POOL ? NULL : current()},
                 address);
}

static CUresult release(CUdeviceptr address, unsigned kinds) {
    LOCKED;
    allocation *it = around(address);
    if (!it || (CUdeviceptr)it->address != address || !(kinds >> it->kind & 1))
        return CUDA_ERROR_INVALID_VALUE;
    if (it->copies) undefined("memory is freed or unmapped during a copy");
    if (it->kind != REGISTERED) munmap(it->bytes, it->len), close(it->fd);
    return it->kind = VACANT, CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t len) { return allocate(address, len, DEVICE); }

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t len, CUstream stream) {
    return (void)stream, allocate(address, len, POOL);
}

CUresult cuMemAllocManaged(CUdeviceptr *address, size_t len, unsigned flags) {
    return (void)flags, allocate(address, len, MANAGED);
}

CUresult cuMemAllocHost(void **address, size_t len) {
    return allocate((CUdeviceptr *)address, len, PINNED);
}

CUresult cuMemFree(CUdeviceptr address) {
    IN_CONTEXT;
    return release(address, 1 << DEVICE | 1 << POOL | 1 << MANAGED);
}

CUresult cuMemFreeHost(void *address) { return release((CUdeviceptr)address, 1 << PINNED); }

CUresult cuMemHostRegister(void *start, size_t len, unsigned flags) {
    IN_CONTEXT;
    (void)flags;
    if (around((CUdeviceptr)start)) return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
    return enter((allocation){REGISTERED, start, start, len, .context = current()},
                 &(CUdeviceptr){0});
}

CUresult cuMemHostUnregister(void *start) { return release((CUdeviceptr)start, 1 << REGISTERED); }

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *names, void **values,
                                CUdeviceptr address) {
    LOCKED;
    allocation it = around(address) ? *around(address) : (allocation){.gpu = -2};
    bool is_host = it.kind == PINNED || it.kind == REGISTERED;
    for (unsigned i = 0; i < count; i++) {
#define GIVE(name, type, value)                                                                    \
    case CU_POINTER_ATTRIBUTE_##name: *(type *)values[i] = value; break
        switch (names[i]) {
            GIVE(CONTEXT, CUcontext, it.context);
            GIVE(MEMORY_TYPE, unsigned,
                 it.kind ? is_host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE : 0);
            GIVE(BUFFER_ID, unsigned long long, it.id);
            GIVE(IS_MANAGED, unsigned, it.kind == MANAGED);
            GIVE(DEVICE_ORDINAL, int, it.gpu);
            GIVE(IS_LEGACY_CUDA_IPC_CAPABLE, bool, it.kind == DEVICE);
            GIVE(RANGE_START_ADDR, char *, it.address);
            GIVE(RANGE_SIZE, size_t, it.len);
            GIVE(MEMPOOL_HANDLE, void *, NULL);
        default: return CUDA_ERROR_INVALID_VALUE;
        }
    }
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute name, CUdeviceptr address) {
    LOCKED;
    if (!around(address)) return CUDA_ERROR_INVALID_VALUE;
    return cuPointerGetAttributes(1, &name, &value, address);
}

/* ---- Copies ---- */

static CUresult enqueue(CUdeviceptr to, CUdeviceptr from, copy it, CUstream stream) {
    IN_CONTEXT;
    if (!stream || stream->context != current()) return CUDA_ERROR_INVALID_HANDLE;
    CUdeviceptr addresses[] = {to, from};
    size_t pitches[] = {it.to_pitch, it.from_pitch};
    char **places[] = {&it.to, &it.from};
    for (int end = 0; end < 2; end++) {
        allocation *owner = it.ends[end] = around(addresses[end]);
        size_t offset = addresses[end] - (CUdeviceptr)(owner ? owner->address : space);
        size_t reach = offset + (it.height - 1) * pitches[end] + it.width;
        if (owner ? reach > owner->len : offset < ADDRESSES) return CUDA_ERROR_INVALID_VALUE;
        *places[end] = owner ? owner->bytes + offset : (char *)addresses[end];
    }
    for (int end = 0; end < 2; end++)
        if (it.ends[end]) it.ends[end]->copies++;
    it.fails = copies_before_failure >= 0 && copies_before_failure-- == 0;
    *stream->last = memcpy(malloc(sizeof it), &it, sizeof it);
    stream->last = &(*stream->last)->next;
    return stream->started++, copy_calls++, CUDA_SUCCESS;
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t len, CUstream stream) {
    return len ? enqueue(to, from, (copy){.width = len, .height = 1}, stream) : CUDA_SUCCESS;
}

CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D *it, CUstream stream) {
    if (it->srcMemoryType != CU_MEMORYTYPE_UNIFIED || it->dstMemoryType != CU_MEMORYTYPE_UNIFIED ||
        it->srcXInBytes || it->srcY || it->dstXInBytes || it->dstY || !it->Height ||
        it->srcPitch < it->WidthInBytes || it->dstPitch < it->WidthInBytes ||
        it->srcPitch > MAX_PITCH || it->dstPitch > MAX_PITCH)
        return CUDA_ERROR_INVALID_VALUE;
    copy rows = {.width = it->WidthInBytes, it->Height, it->dstPitch, it->srcPitch};
    return enqueue(it->dstDevice, it->srcDevice, rows, stream);
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t len, CUstream stream) {
    IN_CONTEXT;
    allocation *it = around(to);
    if (!it || !stream || to + len > (CUdeviceptr)it->address + it->len)
        return CUDA_ERROR_INVALID_VALUE;
    return memset(it->bytes + (to - (CUdeviceptr)it->address), value, len), CUDA_SUCCESS;
}

/* It waits for no other stream, so it shows a request that has completed too early. */
CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t len) {
    IN_CONTEXT;
    struct CUstream_st stream = {current(), NULL, &stream.first, .started = 0};
    CUresult result = cuMemcpyAsync(to, from, len, &stream);
    return result ? result : cuStreamSynchronize(&stream);
}

CUresult cuCtxSynchronize(void) {
    IN_CONTEXT;
    return CUDA_SUCCESS;
}

/* ---- Between processes ---- */

CUresult cuIpcGetMemHandle(CUipcMemHandle *out, CUdeviceptr address) {
    IN_CONTEXT;
    allocation *it = around(address);
    if (!it || it->kind != DEVICE || (CUdeviceptr)it->address != address)
        return CUDA_ERROR_INVALID_VALUE;
    if (it->context != current()) return CUDA_ERROR_INVALID_CONTEXT;
    handle made = {getpid(), it->fd, visible[it->gpu], it->len, it->id, it->address};
    return memcpy(memset(out, 0, sizeof *out), &made, sizeof made), CUDA_SUCCESS;
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *address, CUipcMemHandle given, unsigned flags) {
    IN_CONTEXT;
    handle it;
    memcpy(&it, &given, sizeof it);
    bool is_visible = it.gpu == visible[0] || it.gpu == visible[visible_count - 1];
    if (it.process == getpid()) return CUDA_ERROR_INVALID_CONTEXT;
    if (flags != CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS || !is_visible) return CUDA_ERROR_INVALID_VALUE;
    if (opens_to_refuse > 0) return opens_to_refuse--, refusal;
    for (allocation *old = all; old < all + used; old++) {
        if (old->kind != IMPORTED || old->owner != it.process || old->origin != it.address)
            continue;
        if (old->id != it.id) return CUDA_ERROR_ALREADY_MAPPED;
        return old->opens++, *address = (CUdeviceptr)old->address, CUDA_SUCCESS;
    }
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", it.process, it.fd);
    int fd = open(path, O_RDWR | O_CLOEXEC);
    if (fd < 0) return CUDA_ERROR_MAP_FAILED;
    char *bytes = mmap(NULL, it.len, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    return enter((allocation){IMPORTED, free_addresses(it.len), bytes, it.len, fd, current()->gpu,
                              1, 0, it.id, current(), it.process, it.address},
                 address);
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address) {
    IN_CONTEXT;
    allocation *it = around(address);
    return it && --it->opens > 0 ? CUDA_SUCCESS : release(address, 1 << IMPORTED);
}

/* ---- What else Open MPI links with ---- */

#define REFUSED(name)                                                                              \
    CUresult refuse_##name(void) __asm__(#name);                                                   \
    CUresult refuse_##name(void) { return CUDA_ERROR_INVALID_VALUE; }
REFUSED(cuDeviceCanAccessPeer)
REFUSED(cuDeviceGetPCIBusId)
REFUSED(cuIpcGetEventHandle)
REFUSED(cuMemGetAccess)
REFUSED(cuMemGetAddressRange_v2)
REFUSED(cuMemGetAllocationPropertiesFromHandle)
REFUSED(cuMemPoolGetAccess)
REFUSED(cuMemRelease)
REFUSED(cuMemRetainAllocationHandle)
REFUSED(cuPointerSetAttribute)

/* ---- For tests ---- */

/* After so many more copies, one fails when its turn comes. */
void stand_in_fail_copy(long after) { copies_before_failure = after; }

/* The next cuIpcOpenMemHandle gives `error`. */
void stand_in_refuse_open(long error) { refusal = error, opens_to_refuse = 1; }

/* While it is on, only a wait lets a copy happen. */
void stand_in_freeze(long on) { frozen = on; }

long stand_in_copy_calls(void) { return copy_calls; }

static long count(kind kind) {
    long found = 0;
    for (allocation *it = all; it < all + used; it++) found += it->kind == kind;
    return found;
}

long stand_in_imports(void) { return count(IMPORTED); }

long stand_in_allocations(void) { return count(DEVICE); }

long stand_in_copies_under_way(void) {
    long open = 0;
    for (CUstream it = streams; it; it = it->next) open += it->started - it->ended;
    return open;
}
