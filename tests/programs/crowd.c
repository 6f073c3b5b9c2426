/* Usage: crowd N
 * N threads sleep, and one in their midst stays in busy(). Prints "ready" once all exist.
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "spin.h"

static void *idle(void *unused) {
    for (;;)
        pause();
    return NULL;
}

static void *busy(void *unused) {
    SPIN(600);
    return NULL;
}

int main(int argc, char **argv) {
    pthread_t thread;
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 256 << 10);
    for (int count = atoi(argv[1]), i = 0; i <= count; i++)
        if (pthread_create(&thread, &small, i == count / 2 ? busy : idle, NULL))
            return 1;
    puts("ready");
    fflush(stdout);
    pause();
}
