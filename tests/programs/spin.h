#include <time.h>

static inline double cpu_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

#ifndef STEPS_PER_CALL
#define STEPS_PER_CALL 100000
#endif

/* A macro, so that the time is the caller's own; by CPU time, so that load changes nothing. */
#define SPIN(seconds)                                                  \
    for (double end = cpu_seconds() + (seconds); cpu_seconds() < end;) \
        for (volatile int step = 0; step < STEPS_PER_CALL; step++)
