/* Spins in a function that no table, frame pointer or reading of its code can unwind. */
#include "spin.h"

static volatile long shift = 64;

void trackless(long shift, long turns);
#ifdef __x86_64__
__asm__(".text; .type trackless, @function; trackless:"
        "push %rbp; xor %ebp, %ebp; inc %ebp; sub %rdi, %rsp;"
        "1: dec %rsi; jnz 1b;"
        "add %rdi, %rsp; pop %rbp; ret; .size trackless, . - trackless");
#else
__asm__(".text; .type trackless, %function; trackless:"
        "stp x29, x30, [sp, -16]!; mov x29, 1; mov x30, 1; sub sp, sp, x0;"
        "1: subs x1, x1, 1; b.ne 1b;"
        "add sp, sp, x0; ldp x29, x30, [sp], 16; ret; .size trackless, . - trackless");
#endif

/* So that no older return address lies in the part of the stack that is skipped. */
void wipe(void) {
    for (volatile char room[512], *at = room; at < room + sizeof room; at++)
        *at = 0;
}

void caller(void) {
    for (double end = cpu_seconds() + 0.2; cpu_seconds() < end;) {
        wipe();
        trackless(shift, 10000000);
    }
}

int main(void) {
    caller();
    return 0;
}
