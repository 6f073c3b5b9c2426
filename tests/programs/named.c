/* Usage: named NAME...
 * Starts a thread with each name and prints "ready". At the end of its input, each works for 0.1 s.
 */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "spin.h"

static void *work(void *unused) {
    for (char byte; read(0, &byte, 1) > 0;) {}
    SPIN(0.1);
    return NULL;
}

int main(int argc, char **argv) {
    pthread_t threads[argc];
    for (int i = 1; i < argc; i++) {
        pthread_create(&threads[i], NULL, work, NULL);
        pthread_setname_np(threads[i], argv[i]);
    }
    puts("ready");
    fflush(stdout);
    for (int i = 1; i < argc; i++)
        pthread_join(threads[i], NULL);
    return 0;
}
