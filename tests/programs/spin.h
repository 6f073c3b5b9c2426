#include <time.h>

static inline double seconds_on(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

static inline double cpu_seconds(void) { return seconds_on(CLOCK_THREAD_CPUTIME_ID); }

/* Repeats the next statement for that much CPU time, so that load changes nothing. It mostly reads
   the wall clock, which takes no system call: under ptrace each can cost a whole time slice. */
#define FOR_CPU_SECONDS(seconds)                                                      \
    for (double end = cpu_seconds() + (seconds), left; (left = end - cpu_seconds()) > 0;) \
        for (double until = seconds_on(CLOCK_MONOTONIC) + left, once = 1;             \
             once || seconds_on(CLOCK_MONOTONIC) < until; once = 0)

#ifndef STEPS_PER_CALL
#define STEPS_PER_CALL 100000
#endif

/* A macro, so that the time is the caller's own. */
#define SPIN(seconds) \
    FOR_CPU_SECONDS(seconds) for (volatile int step = 0; step < STEPS_PER_CALL; step++)
