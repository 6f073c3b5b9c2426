/* Spins for SECONDS under KIB of stack, for each pair of arguments: depths KIB SECONDS...
   With `thread` first, it does so on a thread. With `hollow`, under a buffer it never touches.
   `depths sweep` spins under each amount up to 1 KiB. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "spin.h"
#define KEEP __attribute__((noipa))

KEEP void bottom(double seconds) {
    FOR_CPU_SECONDS(seconds)
        for (volatile int i = 0; i < 200000; i++) {}
}

KEEP void descend(int kib, double seconds) {
    volatile char room[1000];
    room[0] = 1;
    kib ? descend(kib - 1, seconds) : bottom(seconds);
    room[1] = room[0];
}

KEEP void *phases(void *words) {
    for (char **word = words; *word; word += 2) descend(atoi(word[0]), atof(word[1]));
    __asm__ volatile("");
    return 0;
}

KEEP void hollow(char **words) {
    char buffer[40000];
    __asm__ volatile("" : : "r"(buffer) : "memory");
    phases(words);
    __asm__ volatile("" : : "r"(buffer) : "memory");
}

KEEP void under(int bytes) {
    volatile char room[bytes];
    room[0] = 1;
    bottom(0.005);
    room[1] = room[0];
}

KEEP void sweep(void) {
    for (int bytes = 16; bytes <= 1024; bytes += 16) under(bytes);
}

int main(int argc, char **argv) {
    pthread_t thread;
    if (!strcmp(argv[1], "thread")) {
        pthread_create(&thread, 0, phases, argv + 2);
        pthread_join(thread, 0);
    } else if (!strcmp(argv[1], "hollow")) {
        hollow(argv + 2);
    } else if (!strcmp(argv[1], "sweep")) {
        sweep();
    } else {
        phases(argv + 1);
    }
    return 0;
}
