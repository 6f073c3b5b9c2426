/* Each worker writes `watched` WRITES times, with its loop counter, from 1 up, in r12 or x19.
 * Usage: writes WRITES [THREADS [PROCESSES]]
 */
#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

volatile long watched = -1;
static long writes;

__attribute__((noinline)) static void *work(void *unused) {
#if defined(__x86_64__)
    __asm__ volatile("xor %%r12, %%r12; 1: inc %%r12; mov %%r12, (%0); cmp %1, %%r12; jne 1b"
                     : : "r"(&watched), "r"(writes) : "r12", "cc", "memory");
#else
    __asm__ volatile("mov x19, #0; 1: add x19, x19, #1; str x19, [%0]; cmp x19, %1; b.ne 1b"
                     : : "r"(&watched), "r"(writes) : "x19", "cc", "memory");
#endif
    return unused;
}

int main(int argc, char **argv) {
    pthread_t threads[64];
    int count = argc > 2 ? atoi(argv[2]) : 1, processes = argc > 3 ? atoi(argv[3]) : 1;
    writes = atol(argv[1]);
    while (--processes > 0 && fork())
        ;
    for (int n = 1; n < count; n++)
        pthread_create(&threads[n], NULL, work, NULL);
    work(NULL);
    for (int n = 1; n < count; n++)
        pthread_join(threads[n], NULL);
    while (wait(NULL) > 0)
        ;
    return 0;
}
