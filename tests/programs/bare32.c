/* A 32-bit x86 program with no C library: -m32 -nostdlib -static. It works, then sleeps 0.2 s. */
static int call(int number, void *first) {
    int result;
    __asm__ volatile("int $0x80" : "=a"(result) : "a"(number), "b"(first), "c"(0) : "memory");
    return result;
}

void work(void) {
    for (volatile int step = 0; step < 100000000; step++) {}
}

int nap(void) { return call(162, (int[]){0, 200000000}); }

void _start(void) {
    work();
    call(1, (void *)nap());
}
