/* Usage: faults_and_spins ROUNDS PAGES. Only faults() takes page faults: ROUNDS times PAGES. */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* A chain of divisions, since some cores run an empty loop ten times as fast as others. */
#define WORK(steps) for (volatile unsigned long left = (steps), by = 1; left; left = left / by - 1)

/* Its own work between two faults outweighs theirs, so that most samples are in it. */
void faults(long pages) {
    long size = getpagesize();
    char *memory = mmap(0, pages * size, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(memory, pages * size, MADV_NOHUGEPAGE);
    for (long page = 0; page < pages; page++) {
        memory[page * size] = 1;
        WORK(10000) {}
    }
}

void spins(long pages) {
    WORK(10000 * pages) {}
}

int main(int argc, char **argv) {
    for (int round = 0; round < atoi(argv[1]); round++) {
        faults(atol(argv[2]));
        spins(atol(argv[2]));
    }
}
