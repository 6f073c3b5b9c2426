// 40 calls of step(), each after a thread has begun and ended on the caller's own CPU.
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>

__attribute__((noipa)) void only_jumps(void) { sched_yield(); }
__attribute__((noipa)) int step(void) { return sched_yield() + 1; }

static void *nothing(void *unused) { return unused; }

int main(void) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
    for (int i = 0; i < 40; i++) {
        pthread_t thread;
        pthread_create(&thread, 0, nothing, 0);
        pthread_join(thread, 0);
        step();
    }
}
