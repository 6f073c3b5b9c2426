/* The main thread works for a second, while a helper sleeps. Then it waits a moment for that. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

static volatile int is_awake;

static void *helper(void *unused) {
    pthread_setname_np(pthread_self(), "helper");
    sleep(1);
    is_awake = 1;
    for (char state = 'R'; state != 'S';) {
        FILE *mains = fopen("/proc/self/stat", "r");
        if (fscanf(mains, "%*d %*s %c", &state) != 1) break;
        fclose(mains);
    }
    return unused;
}

int main(void) {
    pthread_t thread;
    pthread_create(&thread, 0, helper, 0);
    while (!is_awake) {}
    pthread_join(thread, 0);
}
