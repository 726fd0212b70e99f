/* Runs the scenario that the first argument names in two processes, each with an endpoint. Further
 * arguments are settings. With no argument, it lists the scenarios. */
#define _GNU_SOURCE
#include <prepost.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define REQUIRE(holds)                                                                             \
    do {                                                                                           \
        if (!(holds)) {                                                                            \
            fprintf(stderr, "%s:%d: %s (%s)\n", __FILE__, __LINE__, #holds,                        \
                    prepost_error_message());                                                      \
            _exit(1);                                                                              \
        }                                                                                          \
    } while (0)
#define OK(call) REQUIRE((call) == PREPOST_OK)
#define STARTED(call) REQUIRE((call) == PREPOST_STARTED)
#define FAILS(call, status, words)                                                                 \
    REQUIRE((call) == (status) && strstr(prepost_error_message(), words))
#define SIZED(type, ...) ((type){.size = sizeof(type), __VA_ARGS__})
#define COUNT(array) (sizeof(array) / sizeof *(array))
#define SCENARIO(name) {#name, name}

static const int64_t PATIENCE = 60000000000, MOMENT = 20000000;
static prepost_endpoint *ep;
static prepost_peer peer;
/* The parent. It is the receiver, and the target of one-sided operations. */
static bool leads;
static int line;

typedef struct {
    const char *name;
    void (*play)(void);
} scenario;

/* Waits for the other process, and polls meanwhile. */
static inline void meet(void) {
    char token = 0;
    REQUIRE(write(line, &token, 1) == 1);
    for (ssize_t got; (got = recv(line, &token, 1, MSG_DONTWAIT)) != 1; prepost_park(ep, 200000))
        REQUIRE(got != 0);
}

static inline unsigned char byte_at(size_t seed, size_t at) { return (seed * 31 + at) % 251; }

/* Exactly `len` bytes, so that a sanitizer sees one too many. */
static inline unsigned char *pattern(size_t seed, size_t len) {
    unsigned char *bytes = len ? malloc(len) : NULL;
    for (size_t at = 0; at < len; at++) bytes[at] = byte_at(seed, at);
    return bytes;
}

static inline bool is_pattern(const void *bytes, size_t seed, size_t len) {
    for (size_t at = 0; at < len; at++)
        if (((const unsigned char *)bytes)[at] != byte_at(seed, at)) return false;
    return true;
}

static inline prepost_completion next_completion(void) {
    prepost_completion done = {.size = sizeof done};
    REQUIRE(prepost_wait_any(ep, &done, 1, PATIENCE) == 1);
    return done;
}

/* Waits for a send that may have been complete at once. */
static inline void finish(prepost_status status, const prepost_request *request) {
    REQUIRE(status == PREPOST_OK || status == PREPOST_STARTED);
    if (status == PREPOST_STARTED) OK(prepost_wait(ep, *request, NULL, PATIENCE));
}

static inline int play(int argc, char **argv, const scenario *all, size_t count) {
    const scenario *chosen = NULL;
    for (size_t i = 0; i < count; i++) {
        if (argc == 1) puts(all[i].name);
        else if (!strcmp(argv[1], all[i].name)) chosen = &all[i];
    }
    if (argc == 1) return 0;
    int ends[2], status;
    REQUIRE(chosen && socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    pid_t child = fork();
    leads = child > 0;
    line = ends[leads];
    close(ends[!leads]);

    prepost_address mine, theirs;
    OK(prepost_open((const char *const *)argv + 2, &ep));
    OK(prepost_own_address(ep, &mine));
    REQUIRE(write(line, &mine, sizeof mine) == sizeof mine);
    REQUIRE(read(line, &theirs, sizeof theirs) == sizeof theirs);
    OK(prepost_insert(ep, &theirs, &peer));
    chosen->play();
    /* A scenario in which the follower dies has closed the line. */
    if (line >= 0) meet();
    OK(prepost_close(ep, PATIENCE));
    if (leads) {
        REQUIRE(waitpid(child, &status, 0) == child);
        REQUIRE(line >= 0 ? status == 0 : WTERMSIG(status) == SIGKILL);
        puts("passed");
    }
    return 0;
}
