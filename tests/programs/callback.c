/* Spends its time where a stack is hard to follow. Each mode runs for SECONDS of CPU time.
 * Usage: callback SECONDS MODE...
 */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "spin.h"

#define OWN __attribute__((noinline, noclone))
/* After a call, so that the compiler can't turn it into a jump. */
#define STAY __asm__ volatile("" ::: "memory")

static double seconds;
static volatile long sink;

OWN int compare(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

OWN void sort(void) {
    static int numbers[20000];
    FOR_CPU_SECONDS(seconds) {
        for (unsigned n = 0; n < 20000; n++)
            numbers[n] = n * 2654435761u >> 8;
        qsort(numbers, 20000, sizeof *numbers, compare);
    }
}

/* With optimisation it has no frame, even where its callers keep theirs. */
OWN void frameless(void) {
    for (long n = 0; n < 1000000; n++)
        sink += n;
}

OWN void leaf(void) {
    FOR_CPU_SECONDS(seconds)
        frameless();
}

OWN void bottom(void) { SPIN(seconds); }

OWN void descend(int depth) {
    volatile char room[200];
    room[0] = 0;
    depth ? descend(depth - 1) : bottom();
    sink += room[0];
}

OWN void deep(void) {
    descend(150);
    STAY;
}

OWN void handler(int number) { SPIN(seconds); }

OWN void signalled(void) {
    signal(SIGUSR1, handler);
    raise(SIGUSR1);
    STAY;
}

/* Through the PLT and into the vDSO. */
OWN void clocks(void) {
    struct timespec now;
    FOR_CPU_SECONDS(seconds)
        for (int n = 0; n < 10000; n++)
            clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
}

static inline __attribute__((always_inline)) void folded(void) {
    for (long n = 0; n < 1000000; n++) sink ^= n; /* the hot line */
}

OWN void inlining(void) {
    FOR_CPU_SECONDS(seconds)
        folded(); /* the call */
}

int main(int argc, char **argv) {
    seconds = atof(argv[1]);
    for (int n = 2; n < argc; n++) {
#define MODE(name) if (!strcmp(argv[n], #name)) name()
        MODE(sort);
        MODE(leaf);
        MODE(deep);
        MODE(signalled);
        MODE(clocks);
        MODE(inlining);
    }
    return 0;
}
