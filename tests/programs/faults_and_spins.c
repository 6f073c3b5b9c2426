/* Usage: faults_and_spins ROUNDS PAGES. Only faults() takes page faults: ROUNDS times PAGES. */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* Its own work between two faults outweighs theirs, so that most samples are in it. */
void faults(long pages) {
    long size = getpagesize();
    char *memory = mmap(0, pages * size, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(memory, pages * size, MADV_NOHUGEPAGE);
    for (long page = 0; page < pages; page++) {
        memory[page * size] = 1;
        for (volatile int step = 0; step < 20000; step++) {}
    }
}

void spins(long pages) {
    for (volatile long step = 0; step < 20000 * pages; step++) {}
}

int main(int argc, char **argv) {
    for (int round = 0; round < atoi(argv[1]); round++) {
        faults(atol(argv[2]));
        spins(atol(argv[2]));
    }
}
