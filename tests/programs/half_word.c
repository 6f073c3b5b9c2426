/* Spins for a second with a stack pointer that is not a multiple of 8. For 32-bit ARM. */
#include <time.h>

int main(void) {
    for (clock_t start = clock(); clock() - start < CLOCKS_PER_SEC;) {
        int steps = 1000000;
        __asm__ volatile("sub sp, #4; 1: subs %0, #1; bne 1b; add sp, #4" : "+r"(steps) : : "cc");
    }
    return 0;
}
