/* The first thread starts eight more, prints "ready" and exits. At the end of input, each of those
 * begins a chain in which a thread starts the next and exits. The last makes 1,000 page faults.
 */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

static void *leg(void *legs_left) {
    pthread_detach(pthread_self());
    pthread_t next;
    for (char byte; read(0, &byte, 1) > 0;) {}
    if (legs_left) {
        pthread_create(&next, NULL, leg, (void *)((long)legs_left - 1));
        return NULL;
    }
    pthread_setname_np(pthread_self(), "last");
    char *page = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (int done = 0; done < 1000; done++) {
        *page = 1;
        madvise(page, 1, MADV_DONTNEED);
    }
    return NULL;
}

int main(void) {
    pthread_t first;
    for (int chain = 0; chain < 8; chain++)
        pthread_create(&first, NULL, leg, (void *)5L);
    puts("ready");
    fflush(stdout);
    pthread_exit(NULL);
}
