/* Spends three quarters of its CPU time in heavy() and a quarter in light().
 * Usage: split [SECONDS]
 */
#include <stdlib.h>
#include <time.h>

static double cpu_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

/* By the clock, not by a count of steps, so the split holds on cores of any speed. */
#define SPIN_UNTIL(end)                                  \
    while (cpu_seconds() < (end))                        \
        for (volatile int step = 0; step < 400000; step++)

__attribute__((noinline)) void heavy(double end) { SPIN_UNTIL(end); }

__attribute__((noinline)) void light(double end) { SPIN_UNTIL(end); }

int main(int argc, char **argv) {
    double seconds = argc > 1 ? atof(argv[1]) : 1.0, start = cpu_seconds();
    heavy(start + 0.75 * seconds);
    light(start + seconds);
    return 0;
}
