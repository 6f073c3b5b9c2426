/* Usage: signalled ROUNDS [apart]
 * Sends itself signals, and has a child stopped and continued. Prints what it saw of each.
 * With a second argument, each wait is made at another depth of the stack.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

static volatile int caught[NSIG];

static void count(int number) { caught[number]++; }

static void breakpoint(void) {
#if defined __x86_64__
    __asm__("int3");
#else
    raise(SIGTRAP);
#endif
}

int main(int argc, char **argv) {
    int rounds = atoi(argv[1]), numbers[] = {SIGTRAP, SIGUSR2, SIGALRM};
    for (int i = 0; i < 3; i++)
        sigaction(numbers[i], &(struct sigaction){.sa_handler = count}, NULL);
    for (int i = 0; i < rounds; i++) {
        breakpoint();
        raise(SIGTRAP);
        kill(getpid(), SIGUSR2);
    }
    printf("traps %d, others %d\n", caught[SIGTRAP], caught[SIGUSR2]);

    /* A caught signal must still end a wait that a tracer restarts after its own stops. */
    sigset_t alarm, none;
    sigemptyset(&none), sigemptyset(&alarm), sigaddset(&alarm, SIGALRM);
    sigprocmask(SIG_BLOCK, &alarm, NULL);
    int set = epoll_create1(0), ended = 0;
    for (int i = 0; i < rounds; i++) {
        if (argc > 2)
            *(volatile char *)__builtin_alloca(16) = 0;
        setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {0, 100 + 20 * i}}, NULL);
        ended += epoll_pwait(set, &(struct epoll_event){0}, 1, -1, &none) < 0 && errno == EINTR;
    }
    printf("alarms %d, waits ended %d\n", caught[SIGALRM], ended);

    volatile long *steps = mmap(NULL, 8, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    int status, child = fork();
    while (!child)
        ++*steps;
    kill(child, SIGSTOP);
    waitpid(child, &status, WUNTRACED);
    long before = *steps;
    usleep(100000);
    printf("stopped by %d, and moved %ld\n", WSTOPSIG(status), *steps - before);
    kill(child, SIGCONT);
    waitpid(child, &status, WCONTINUED);
    while (*steps == before) {}
    printf("continued %d\n", WIFCONTINUED(status));
    kill(child, SIGTERM);
    waitpid(child, &status, 0);
    printf("ended by %d\n", WTERMSIG(status));
    return 0;
}
