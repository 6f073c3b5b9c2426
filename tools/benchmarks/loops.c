/* Usage: loops STEPS
 * For a second, calls `heavy` and `light` strictly in turn. The first has three times the work.
 */
#include <stdlib.h>
#include <time.h>

static unsigned long state = 1;

static __attribute__((noinline)) void spin(long steps) {
    unsigned long value = state;
    while (steps--)
        value = value * value + 3;
    state = value;
}

__attribute__((noinline)) void heavy(long steps) { spin(3 * steps); }
__attribute__((noinline)) void light(long steps) { spin(steps); }

int main(int argc, char **argv) {
    long steps = atol(argv[1]);
    while (clock() < CLOCKS_PER_SEC)
        for (int round = 0; round < 100; round++)
            heavy(steps), light(steps);
    return state == 0;
}
