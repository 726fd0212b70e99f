/* Ends the program if a call fails, with the library's own account of why. */
#include <prepost.h>
#include <stdio.h>
#include <stdlib.h>

static inline prepost_status check(prepost_status status) {
    if (status < 0) {
        fprintf(stderr, "%s: %s\n", prepost_status_name(status), prepost_error_message());
        exit(1);
    }
    return status;
}
