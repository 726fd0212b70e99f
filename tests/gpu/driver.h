/* The few driver calls that the test programs and benchmarks make as an application would. They are
 * found at run time, so that building takes no CUDA. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

static inline void cuda(const char *name, size_t a, size_t b, size_t c) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    int (*call)(size_t, size_t, size_t) = driver ? dlsym(driver, name) : NULL;
    int code = call ? call(a, b, c) : -1;
    if (code) fprintf(stderr, "%s: %d %s\n", name, code, call ? "" : dlerror()), exit(1);
}

/* Makes the first GPU's context the thread's. */
static inline void use_gpu(void) {
    size_t context;
    cuda("cuInit", 0, 0, 0);
    cuda("cuDevicePrimaryCtxRetain", (size_t)&context, 0, 0);
    cuda("cuCtxSetCurrent", context, 0, 0);
}

static inline void gpu_copy(void *to, const void *from, size_t len) {
    cuda("cuMemcpy", (size_t)to, (size_t)from, len);
    cuda("cuCtxSynchronize", 0, 0, 0);
}

/* A copy of `bytes` on the GPU. */
static inline char *on_gpu(const void *bytes, size_t len) {
    char *address;
    cuda("cuMemAlloc_v2", (size_t)&address, len, 0);
    gpu_copy(address, bytes, len);
    return address;
}

static inline void gpu_free(void *address) { cuda("cuMemFree_v2", (size_t)address, 0, 0); }
