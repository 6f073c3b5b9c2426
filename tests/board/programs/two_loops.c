/* Two loops that do the same work, and no system calls. */
#define LOOP(name) \
    __attribute__((noinline)) void name(void) { for (volatile long n = 0; n < 20000000; n++); }

LOOP(first)
LOOP(second)

int main(void) { first(), second(); }
