/* Spins with a marker on its stack and in a register, until its input ends or SECONDS pass.
   Usage: secretive FIRST SECOND [SECONDS]. The marker is the two words joined, so that it is in
   no command line. */
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

__attribute__((noipa)) static void spin(char **words) {
    char marker[32];
    snprintf(marker, sizeof marker, "%s%s", words[0], words[1]);
    unsigned long held;
    memcpy(&held, marker, sizeof held);
    for (long i = 0; i < 3000000; i++) __asm__ volatile("" : "+r"(held) : "r"(marker) : "memory");
}

int main(int argc, char **argv) {
    puts("ready");
    fflush(stdout);
    while (argc > 3 ? clock() < atof(argv[3]) * CLOCKS_PER_SEC : !poll(&(struct pollfd){0, POLLIN}, 1, 0))
        spin(argv + 1);
}
