/* Usage: napper ROUNDS [MILLISECONDS]
 * Each round is four parts work() and six parts nap(). Prints the seconds of CPU time in work()
 * and the seconds that nap() asked for. -DFRAME_BYTES=N makes its stack that deep.
 */
#include <stdio.h>
#include <stdlib.h>

#include "spin.h"

__attribute__((noinline)) void work(double seconds) { SPIN(seconds); }

__attribute__((noinline)) void nap(double seconds) {
    struct timespec span = {0, seconds * 1e9};
    if (nanosleep(&span, NULL))
        exit(1);
}

int main(int argc, char **argv) {
#ifdef FRAME_BYTES
    __attribute__((unused)) volatile char frame[FRAME_BYTES] = {0};
#endif
    int rounds = atoi(argv[1]);
    double round = argc > 2 ? atof(argv[2]) / 1e3 : 0.1;
    for (int i = 0; i < rounds; i++) {
        work(0.4 * round);
        nap(0.6 * round);
    }
    printf("%f %f\n", cpu_seconds(), 0.6 * round * rounds);
    return 0;
}
