/* metered FILE SECONDS [RANGE]: its own meter, which shows 5 W in hot() and 1 W in cool().
   FILE has µW or, with RANGE, a count of µJ that wraps there. Prints the joules that it showed.
   The file `fall` gets the time at which the power fell. */
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "spin.h"

static volatile uint64_t *shown; /* seven digits and a newline, stored at once */
static double joules, since;
static long range;

static double wall_seconds(void) { return seconds_on(CLOCK_MONOTONIC_RAW); }

static void show(int watts) {
    double now = wall_seconds();
    joules += watts * (now - since);
    since = now;
    char text[32];
    uint64_t word;
    snprintf(text, sizeof text, "%07ld\n", range ? (long)(joules * 1e6) % range : watts * 1000000L);
    memcpy(&word, text, sizeof word);
    *shown = word;
}

#define DRAW(watts, seconds) \
    FOR_CPU_SECONDS(seconds) for (volatile int step = (show(watts), 0); step < 100000; step++)

static void hot(double seconds) { DRAW(5, seconds); }

static void cool(double seconds) { DRAW(1, seconds); }

int main(int argc, char **argv) {
    shown = mmap(NULL, 8, PROT_WRITE, MAP_SHARED, open(argv[1], O_RDWR), 0);
    range = argc > 3 ? atol(argv[3]) : 0;
    since = wall_seconds();
    hot(atof(argv[2]));
    FILE *fall = fopen("fall.new", "w");
    fprintf(fall, "%f\n", wall_seconds());
    fclose(fall);
    rename("fall.new", "fall");
    cool(atof(argv[2]));
    printf("%f\n", joules);
    return shown == MAP_FAILED;
}
