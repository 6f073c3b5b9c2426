/* Usage: impatient SECONDS
 * A thread for each kind of wait makes it over and over, while children exit now and then.
 * Prints, for each: its name, how many waits it made, and how many of them returned early.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static const struct timespec BRIEF = {0, 3000000};
static volatile int is_over;
static int empty_set, slow[2], sockets[2], there[2], back[2], there_set;

/* Each returns whether it ended as it should. */
static int in_nanosleep(void) { return !nanosleep(&BRIEF, NULL); }

static int in_poll(void) { return !poll(NULL, 0, 3); }

static int in_read(void) { return read(slow[0], &(char){0}, 1) == 1; }

static int in_timed_epoll(void) { return !epoll_wait(empty_set, &(struct epoll_event){0}, 1, 3); }

static int in_sigtimedwait(void) {
    sigset_t none;
    sigemptyset(&none);
    return sigtimedwait(&none, NULL, &BRIEF) < 0 && errno == EAGAIN;
}

static int in_timed_recv(void) { return recv(sockets[0], &(char){0}, 1, 0) < 0 && errno == EAGAIN; }

/* Two threads pass a byte so often that a stop must catch one on its way into epoll_wait. */
static int pass(int from, int to) {
    char ball;
    return read(from, &ball, 1) == 1 && write(to, &ball, 1) == 1;
}

static int in_ping(void) {
    return epoll_wait(there_set, &(struct epoll_event){0}, 1, -1) == 1 && pass(there[0], back[1]);
}

static int in_pong(void) { return pass(back[0], there[1]); }

#define KIND(name) {#name, name}
static struct kind {
    const char *name;
    int (*wait)(void);
    long made, early;
} kinds[] = {KIND(in_nanosleep), KIND(in_poll), KIND(in_read), KIND(in_ping),
             KIND(in_pong), KIND(in_timed_epoll), KIND(in_timed_recv), KIND(in_sigtimedwait)};

static void *repeat(void *argument) {
    for (struct kind *kind = argument; !is_over; kind->made++)
        kind->early += !kind->wait();
    return NULL;
}

static int watching(int fd) {
    int set = epoll_create1(0);
    epoll_ctl(set, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN});
    return set;
}

/* SIGCHLD is ignored, so only under a tracer does it wake anyone. */
static int outlive_a_child(void) {
    if (!fork()) {
        nanosleep(&BRIEF, NULL);
        _exit(0);
    }
    int is_whole = !epoll_wait(empty_set, &(struct epoll_event){0}, 1, 20);
    wait(NULL);
    return is_whole;
}

int main(int argc, char **argv) {
    if (pipe(slow) || pipe(there) || pipe(back) || socketpair(AF_UNIX, SOCK_STREAM, 0, sockets))
        return 1;
    setsockopt(sockets[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){0, 5000},
               sizeof(struct timeval));
    there_set = watching(there[0]);
    empty_set = epoll_create1(0);
    sigset_t children;
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    sigprocmask(SIG_BLOCK, &children, NULL);
    int count = sizeof kinds / sizeof *kinds;
    for (int i = 0; i < count; i++)
        pthread_create(&(pthread_t){0}, NULL, repeat, &kinds[i]);
    sigprocmask(SIG_UNBLOCK, &children, NULL);

    long made = 0, early = write(there[1], "o", 1) != 1;
    for (; made < atof(argv[1]) / 0.025; made++)
        early += !outlive_a_child() + (write(slow[1], "o", 1) != 1);
    is_over = 1;
    printf("outlive_a_child %ld %ld\n", made, early);
    for (int i = 0; i < count; i++)
        printf("%s %ld %ld\n", kinds[i].name, kinds[i].made, kinds[i].early);
    return 0;
}
