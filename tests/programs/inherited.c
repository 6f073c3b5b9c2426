/* Prints everything that a process inherits and a launcher might disturb. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

int main(int argc, char **argv) {
    for (char **word = argv; *word; word++)
        printf("argument %s\n", *word);
    for (char **entry = environ; *entry; entry++)
        printf("environment %s\n", *entry);
    sigset_t blocked;
    sigprocmask(SIG_BLOCK, NULL, &blocked);
    for (int number = 1; number < NSIG; number++) {
        struct sigaction action;
        if (!sigaction(number, NULL, &action) && action.sa_handler == SIG_IGN)
            printf("ignored %d\n", number);
        if (sigismember(&blocked, number) == 1)
            printf("blocked %d\n", number);
    }
    struct rlimit limit;
    for (int kind = 0; !getrlimit(kind, &limit); kind++)
        printf("limit %d %lld %lld\n", kind, (long long)limit.rlim_cur, (long long)limit.rlim_max);
    for (int fd = 0; fd < 256; fd++)
        if (fcntl(fd, F_GETFD) >= 0)
            printf("descriptor %d %o\n", fd, fcntl(fd, F_GETFL));
    cpu_set_t cpus;
    sched_getaffinity(0, sizeof cpus, &cpus);
    printf("cpus %d\n", CPU_COUNT(&cpus));
    printf("nice %d\n", getpriority(PRIO_PROCESS, 0));
    printf("policy %d\n", sched_getscheduler(0));
    printf("umask %o\n", umask(0));
    printf("euid %d\n", geteuid());
    printf("leads its session's group %d\n", getpgrp() == getsid(0));
    return 0;
}
