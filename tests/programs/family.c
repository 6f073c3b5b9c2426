/* Starts a thread and a child, and prints "ready". At the end of its input it starts another of
 * each, and all four work for 0.2 s, each in a function of its own.
 */
#include <pthread.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

/* Long enough for a ptrace sampler that shares the CPU to get it between two calls. */
#define STEPS_PER_CALL 5000000
#include "spin.h"

static void await_end_of_input(void) {
    for (char byte; read(0, &byte, 1) > 0;) {}
}

#define MEMBER(name)                  \
    static void *name(void *unused) { \
        await_end_of_input();         \
        SPIN(0.2);                    \
        return NULL;                  \
    }

MEMBER(present_thread)
MEMBER(present_child)
MEMBER(future_thread)
MEMBER(future_child)

static pthread_t start(void *(*thread)(void *), void *(*child)(void *)) {
    if (!fork()) {
        child(NULL);
        _exit(0);
    }
    pthread_t started;
    pthread_create(&started, NULL, thread, NULL);
    return started;
}

int main(void) {
    pthread_t present = start(present_thread, present_child);
    puts("ready");
    fflush(stdout);
    await_end_of_input();
    pthread_join(start(future_thread, future_child), NULL);
    pthread_join(present, NULL);
    while (wait(NULL) > 0) {}
    return 0;
}
