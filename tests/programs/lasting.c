/* Spends 50 ms of CPU time in the function that -DFUNCTION names. Given any argument, it then
   waits for the end of its input. */
#include <stdio.h>

#include "spin.h"

void FUNCTION(void) { SPIN(0.05); }

int main(int argc, char **argv) {
    FUNCTION();
    while (argc > 1 && getchar() != EOF) {}
    return 0;
}
