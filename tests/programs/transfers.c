/* Usage: transfers SEED CALLS [noisy]
 * Makes a seeded mix of pipe, socket, file and timed calls, never retrying one, and prints each
 * result. Other threads move the far ends, and a digest shows what arrived.
 * With `noisy`, a child keeps sending it a signal that it ignores.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#define MOST (1 << 20)
#define DATAGRAM 30000
static unsigned char pattern[MOST], into[MOST];

struct drain {
    int fd;
    pthread_t thread;
    unsigned long long bytes;
    unsigned digest;
};

static unsigned digest(unsigned sum, const unsigned char *bytes, long size) {
    for (long i = 0; i < size; i++) sum = sum * 31 + bytes[i];
    return sum;
}

static void *drain(void *argument) {
    struct drain *drain = argument;
    unsigned char some[20000];
    for (long size; (size = read(drain->fd, some, sizeof some)) > 0; drain->bytes += size)
        drain->digest = digest(drain->digest, some, size);
    return NULL;
}

static void *feed(void *fd) {
    while (send((long)fd, pattern, 30011, MSG_NOSIGNAL) == 30011) continue;
    return NULL;
}

/* Sends back each datagram, slowly enough that a batch in either direction has to wait. */
static void *echo(void *fd) {
    unsigned char some[DATAGRAM];
    for (int count; recv((long)fd, &count, sizeof count, 0) > 0;) {
        for (int i = 0; i < abs(count); i++) {
            usleep(100);
            if (count > 0) send((long)fd, pattern + i, DATAGRAM, 0);
            else recv((long)fd, some, DATAGRAM, 0);
        }
    }
    return NULL;
}

/* Receives COUNT datagrams with one call or, if it is negative, sends that many. */
static long batch(int fd, int count) {
    struct iovec pieces[32];
    struct mmsghdr headers[32];
    for (int i = 0; i < 32; i++) {
        pieces[i] = (struct iovec){into + i * DATAGRAM, DATAGRAM};
        headers[i] = (struct mmsghdr){{.msg_iov = &pieces[i], .msg_iovlen = 1}};
    }
    send(fd, &count, sizeof count, 0);
    return count > 0 ? recvmmsg(fd, headers, count, 0, NULL) : sendmmsg(fd, headers, -count, 0);
}

static long now_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec % 1000 * 1000000 + now.tv_nsec / 1000;
}

int main(int argc, char **argv) {
    unsigned seed = atoi(argv[1]);
    for (int i = 0; i < MOST; i++) pattern[i] = rand_r(&seed) >> 8;
    pid_t parent = getpid();
    if (argc > 3 && !fork()) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        close(1), close(2);
        while (!kill(parent, SIGWINCH)) usleep(2000);
        _exit(0);
    }
    int piped[2], sent[2], fed[2], quiet[2], echoed[2], set = epoll_create1(0), file = memfd_create("f", 0);
    int zero = open("/dev/zero", O_RDONLY), random = open("/dev/urandom", O_RDONLY);
    if (pipe(piped) || socketpair(AF_UNIX, SOCK_STREAM, 0, sent) ||
        socketpair(AF_UNIX, SOCK_STREAM, 0, fed) || socketpair(AF_UNIX, SOCK_STREAM, 0, quiet) ||
        socketpair(AF_UNIX, SOCK_DGRAM, 0, echoed) || write(file, pattern, MOST) != MOST)
        return 1;
    setsockopt(quiet[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){0, 8000}, sizeof(struct timeval));
    struct drain drains[] = {{piped[0]}, {sent[0]}};
    for (int i = 0; i < 2; i++) pthread_create(&drains[i].thread, NULL, drain, &drains[i]);
    pthread_create(&(pthread_t){0}, NULL, feed, (void *)(long)fed[1]);
    pthread_create(&(pthread_t){0}, NULL, echo, (void *)(long)echoed[1]);
    sigset_t none;
    sigemptyset(&none);

    for (int calls = atoi(argv[2]); calls--;) {
        int kind = rand_r(&seed) % 21;
        long size = 1 + rand_r(&seed) % (rand_r(&seed) % 3 ? MOST : 5000), part = size / 3, result;
        struct iovec out[] = {{pattern + 7, part}, {pattern, 0}, {pattern, size - part}};
        struct iovec in[] = {{into, part}, {into + part, size - part}};
        struct timespec brief = {0, 2000000};
        /* So that a request to stop can meet the call on its way in. */
        for (volatile int steps = rand_r(&seed) % 100000; steps--;) continue;
        long began_us = now_us();
        errno = 0;
        switch (kind) {
        case 0: result = write(piped[1], pattern, size); break;
        case 1: result = writev(piped[1], out, 3); break;
        case 2: result = send(sent[1], pattern, size, 0); break;
        case 3: result = sendmsg(sent[1], &(struct msghdr){.msg_iov = out, .msg_iovlen = 3}, 0); break;
        case 4: result = sendfile(sent[1], file, &(off_t){0}, size); break;
        case 5: result = recv(fed[0], into, size, MSG_WAITALL); break;
        case 6: result = recvmsg(fed[0], &(struct msghdr){.msg_iov = in, .msg_iovlen = 2}, MSG_WAITALL); break;
        case 7: result = pread(file, into, size, 0); break;
        case 8: result = read(zero, memset(into, 1, size), size); break;
        case 9: result = readv(zero, in, 2); break;
        case 10: result = read(random, into, size); break;
        case 11: result = getrandom(into, size, 0); break;
        case 12: result = pwrite(file, pattern, size, 0); break;
        case 13: result = nanosleep(&brief, NULL); break;
        case 14: result = poll(NULL, 0, 2); break;
        case 15: result = epoll_wait(set, &(struct epoll_event){0}, 1, 2); break;
        case 16: result = sigtimedwait(&none, NULL, &brief); break;
        case 18: result = batch(echoed[0], 1 + size % 32); break;
        case 19: result = batch(echoed[0], -1 - size % 32); break;
        case 20: result = pwritev2(piped[1], out, 3, -1, 0); break;
        default: result = recv(quiet[0], into, 1, 0);
        }
        int error = errno, is_early = kind > 12 && kind < 18 && (unsigned long)(now_us() - began_us) < 2000;
        unsigned sum = (kind >= 5 && kind <= 9) || kind == 18 ? digest(0, into, kind == 18 ? result * DATAGRAM : size) : 0;
        printf("kind %d, size %ld: %ld, errno %d, early %d, %x\n", kind, size, result, error, is_early, sum);
    }
    close(piped[1]), close(sent[1]);
    for (int i = 0; i < 2; i++) {
        pthread_join(drains[i].thread, NULL);
        printf("%llu bytes, %x\n", drains[i].bytes, drains[i].digest);
    }
    return 0;
}
