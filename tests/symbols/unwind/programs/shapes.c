// Runs through each shape of frame once. With BARE it needs no C library.
#define KEEP __attribute__((noinline, noclone, noipa))

static volatile long sink;

KEEP long leaf(long n) { return n * 3 + sink; }

KEEP long tail_call(long n) { return leaf(n + 1); }

// GCC calls a function that it knows to be this simple without making a frame.
static __attribute__((noinline)) void simple(void) { sink++; }

KEEP void unaligned(void) { simple(), sink++; }

KEEP long crowded(long a, long b, long c) {
    long d = leaf(a), e = leaf(b), f = leaf(c), g = leaf(d), h = leaf(e), i = tail_call(f);
    return leaf(i) + a * b + c * d + e * f + g * h + i;
}

KEEP long fill(volatile char *bytes) { return bytes[0] = sink; }

KEEP long large(void) {
    volatile char bytes[5000];
    return fill(bytes) + 1;
}

KEEP long variable(long n) {
    volatile char bytes[n];
    return fill(bytes) + large();
}

KEEP long realigned(long n) {
    volatile char aligned[64] __attribute__((aligned(64))), bytes[n];
    return fill(aligned) + fill(bytes);
}

KEEP long early_out(long n) { return n < 1 ? 0 : early_out(n - 1) * leaf(n) + sink; }

KEEP double floating(double a, double b) { return leaf(1) ? a * b + (leaf(2) ? a : b) : b; }

KEEP long variadic(int count, ...) {
    __builtin_va_list list;
    __builtin_va_start(list, count);
    long sum = 0;
    while (count--)
        sum += leaf(__builtin_va_arg(list, long));
    __builtin_va_end(list);
    return sum;
}

KEEP long table(long n) {
    switch (n) {
    case 0: return leaf(7) + 1;
    case 1: return leaf(n) * 5;
    case 2: return leaf(sink) - 9;
    case 3: return leaf(2) ^ sink;
    case 4: return leaf(3) * sink;
    case 5: return leaf(4) | 64;
    }
    return 0;
}

// No direct branch reaches its operations, and none leads from them to its return.
KEEP long interpreter(const volatile char *code) {
    static void *const volatile operations[] = {&&add, &&call, &&add, &&end, &&tail};
    long sum = leaf(0);
    goto *operations[(int)*code++];
add:
    sum += sink * 3;
    goto *operations[(int)*code++];
call:
    sum = leaf(sum) ^ 5;
    goto *operations[(int)*code++];
end:
    return sum;
tail:;
    long (*volatile pointer)(long) = leaf;
    return pointer(sum);
}

KEEP void shapes(void) {
    long (*volatile pointer)(long) = variable;
    unaligned();
#if defined __arm__ || defined __aarch64__
    sink = interpreter("\0\1\0\2\0\1\3") + interpreter("\4");
#endif
    sink = crowded(1, 2, 3) + pointer(40) + realigned(24) + early_out(3);
    sink = (floating(1, 2) > 0) + variadic(5, 1L, 2L, 3L, 4L, 5L) + table(1) + table(4);
}

#ifdef BARE
KEEP long call(long number, long a, long b) {
    __asm__ volatile("int $0x80" : "+a"(number) : "b"(a), "c"(b), "d"(0) : "memory");
    return number;
}

KEEP void handler(int number) { sink = leaf(number); }

KEEP int main(void) {
    shapes();
    for (long flags = 0; flags <= 4; flags += 4) {  // without and with SA_SIGINFO
        long action[4] = {(long)handler, 0, flags, 0};
        call(67, 10, (long)action);
        call(37, call(20, 0, 0), 10);
    }
    return 0;
}

__asm__(".text; .globl _start; .type _start, @function; _start: .cfi_startproc;"
        ".cfi_undefined eip; xor %ebp, %ebp; call main; mov %eax, %ebx; mov $1, %eax; int $0x80;"
        ".cfi_endproc; .size _start, . - _start");
#else
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

KEEP int compare(const void *a, const void *b) { return leaf(*(int *)a) - leaf(*(int *)b); }

KEEP void handler(int number) { sink = leaf(number); }

KEEP __attribute__((noreturn)) void leave(void) { _exit(leaf(0) != sink); }

int main(void) {
    shapes();
    int numbers[] = {3, 1, 4, 1, 5};
    qsort(numbers, 5, sizeof *numbers, compare);
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);  // the others would retry for ever when stepped
    for (int flags = 0; flags <= SA_SIGINFO; flags += SA_SIGINFO) {
        sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = flags}, 0);
        kill(getpid(), SIGUSR1);
    }
#ifdef __arm__
    for (long flags = 0; flags <= SA_SIGINFO; flags += SA_SIGINFO) {  // through the sigpage
        syscall(SYS_rt_sigaction, SIGUSR1, (long[5]){(long)handler, flags}, 0, 8);
        kill(getpid(), SIGUSR1);
    }
#endif
    leave();
}
#endif
