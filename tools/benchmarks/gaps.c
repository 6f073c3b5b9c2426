/* Usage: gaps SECONDS SLEEPERS
 * Reads the clock without a break, beside that many sleeping threads. Prints the share of the time
 * that lay in gaps between two readings, and the readings a second.
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define SHORTEST_GAP_NS 2000

static long long now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static void *sleeper(void *unused) {
    sleep(3600);
    return NULL;
}

int main(int argc, char **argv) {
    for (int i = 0; i < atoi(argv[2]); i++)
        if (pthread_create(&(pthread_t){0}, NULL, sleeper, NULL))
            return 1;
    long long start = now_ns(), end = start + atof(argv[1]) * 1e9, last = start, gaps = 0, steps = 0;
    for (long long now; last < end; last = now, steps++)
        if ((now = now_ns()) - last > SHORTEST_GAP_NS)
            gaps += now - last;
    printf("%f %f\n", (double)gaps / (last - start), steps * 1e9 / (last - start));
    return 0;
}
