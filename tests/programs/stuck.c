/* Each thread makes one wait that a stop could cut short, and one spins. Prints "ready". At the end
 * of its input, exits with the number of waits that have returned.
 */
#include <pthread.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <unistd.h>

static int full[2], returned;
static char plenty[1 << 20];

#define STUCK(name, call)                          \
    static void *name(void *unused) {              \
        if (call) {}                               \
        __sync_fetch_and_add(&returned, 1);        \
        return NULL;                               \
    }

STUCK(in_write, write(full[1], plenty, sizeof plenty))
STUCK(in_timed_epoll, epoll_wait(epoll_create1(0), &(struct epoll_event){0}, 1, 600000))
STUCK(in_endless_epoll, epoll_wait(epoll_create1(0), &(struct epoll_event){0}, 1, -1))
STUCK(in_sleep, sleep(600))

static void *spinning(void *unused) {
    for (;;) {}
}

int main(void) {
    void *(*bodies[])(void *) = {in_write, in_timed_epoll, in_endless_epoll, in_sleep, spinning};
    if (pipe(full))
        return 100;
    for (int i = 0; i < 5; i++)
        pthread_create(&(pthread_t){0}, NULL, bodies[i], NULL);
    puts("ready");
    fflush(stdout);
    for (char byte; read(0, &byte, 1) > 0;) {}
    return returned;
}
