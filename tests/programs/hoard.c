/* Spins above 64K of stack until it has input. Then it works for 0.3 s, and prints "done". */
#include <poll.h>
#include <stdio.h>

#include "spin.h"

int main(void) {
    volatile char hoard[1 << 16] = {0};
    while (!poll(&(struct pollfd){0, POLLIN}, 1, 0))
        SPIN(0.001);
    SPIN(0.3);
    puts("done");
    return hoard[0];
}
