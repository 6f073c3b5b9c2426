/* Usage: tally N...
 * For each N, a thread named "tally-N" makes N page faults and N calls to getppid, sleeping now and
 * then so that the threads interleave. Each prints its name and the kernel's count of its faults.
 */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

struct job {
    pthread_t thread;
    char name[16];
    long count, faults;
};

static void *touch(void *argument) {
    struct job *job = argument;
    char *page = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    pthread_setname_np(pthread_self(), job->name);
    for (long done = 0; done < job->count; done++) {
        *page = 1;
        madvise(page, 1, MADV_DONTNEED);
        syscall(SYS_getppid);
        if (done % (job->count / 20 + 1) == 0)
            usleep(100);
    }
    struct rusage used;
    getrusage(RUSAGE_THREAD, &used);
    job->faults = used.ru_minflt + used.ru_majflt;
    syscall(SYS_exit, 0); /* the C library's own way out touches new pages */
    return NULL;
}

int main(int argc, char **argv) {
    struct job *jobs = calloc(argc, sizeof *jobs);
    for (int i = 1; i < argc; i++) {
        jobs[i].count = atol(argv[i]);
        snprintf(jobs[i].name, sizeof jobs[i].name, "tally-%s", argv[i]);
        pthread_create(&jobs[i].thread, NULL, touch, &jobs[i]);
    }
    for (int i = 1; i < argc; i++) {
        pthread_join(jobs[i].thread, NULL);
        printf("%s %ld\n", jobs[i].name, jobs[i].faults);
    }
    return 0;
}
