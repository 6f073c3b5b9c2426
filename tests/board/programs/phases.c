// With no argument, makes page faults in known stacks, so that each is sure to be sampled.
// With one, sorts for that many milliseconds of CPU time.
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <time.h>

#define KEEP __attribute__((noipa))
#define PAGE 4096
#define TIMES 50

static volatile long sink;
static int faults;

KEEP void *fresh_page(void) {
    return mmap(0, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

KEEP void frameless(volatile char *page) { *page = 1; }

KEEP void calls_leaf(void) {
    for (int n = 0; n < TIMES; n++)
        frameless(fresh_page());
}

KEEP int compare(const void *a, const void *b) {
    if (faults > 0 && faults--)
        *(volatile char *)fresh_page() = 1;
    return *(int *)a - *(int *)b;
}

KEEP void sorts(long ms) {
    static int numbers[1000];
    struct rusage used;
    do {
        for (unsigned n = 0; n < 1000; n++)
            numbers[n] = n * 2654435761u >> 8;
        qsort(numbers, 1000, sizeof *numbers, compare);
        getrusage(RUSAGE_SELF, &used);
    } while (used.ru_utime.tv_sec * 1000 + used.ru_utime.tv_usec / 1000 < ms);
}

KEEP void handler(int number) { frameless(fresh_page()), sink++; }

KEEP void is_signalled(int flags) {
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = flags}, 0);
    sink = raise(SIGUSR1);
}

KEEP void *in_thread(void *unused) {
    frameless(fresh_page());
    return 0;
}

// The PLT is on the program's first page, and this function is not.
extern char __executable_start[];
KEEP __attribute__((aligned(PAGE))) void calls_library(void) {
    madvise(__executable_start, PAGE, MADV_DONTNEED);
    sink = (long)pthread_getspecific(0);
}

// The vDSO's code faults on its first use.
KEEP void reads_clock(void) { sink = clock_gettime(CLOCK_MONOTONIC_COARSE, fresh_page()); }

int main(int argc, char **argv) {
    faults = argc > 1 ? 0 : TIMES;
    sorts(argc > 1 ? atol(argv[1]) : 0);
    calls_leaf();
    reads_clock();
    calls_library();
    is_signalled(0);
    is_signalled(SA_SIGINFO);
    pthread_t thread;
    pthread_create(&thread, 0, in_thread, 0);
    pthread_join(thread, 0);
    return 0;
}
