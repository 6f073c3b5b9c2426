/* One thread makes 20,000 page faults, while brief threads exit on other CPUs. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>

static atomic_int finished;

static void *nothing(void *unused) { return NULL; }

static void *churn(void *unused) {
    for (pthread_t brief; !finished; pthread_join(brief, NULL))
        pthread_create(&brief, NULL, nothing, NULL);
    return NULL;
}

static void *touch(void *unused) {
    pthread_setname_np(pthread_self(), "toucher");
    char *page = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (int done = 0; done < 20000; done++) {
        *page = 1;
        madvise(page, 1, MADV_DONTNEED);
    }
    finished = 1;
    return NULL;
}

int main(void) {
    pthread_t threads[4];
    for (int i = 0; i < 4; i++)
        pthread_create(&threads[i], NULL, i < 3 ? churn : touch, NULL);
    for (int i = 0; i < 4; i++)
        pthread_join(threads[i], NULL);
    return 0;
}
