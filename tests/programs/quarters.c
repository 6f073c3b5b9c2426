/* As examples/split.c, but with next to no system calls, whose stops under ptrace take CPU time. */
#include <stdlib.h>

#include "spin.h"

void heavy(double seconds) { SPIN(seconds); }

void light(double seconds) { SPIN(seconds); }

int main(int argc, char **argv) {
    heavy(0.75 * atof(argv[1]));
    light(0.25 * atof(argv[1]));
    return 0;
}
