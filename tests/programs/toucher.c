/* toucher MEGABYTES [SECONDS]: touches each page of that much memory, and holds it that long. */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

int main(int argc, char **argv) {
    size_t size = atol(argv[1]) << 20;
    volatile char *memory = mmap(0, size, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise((void *)memory, size, MADV_NOHUGEPAGE);
    for (size_t at = 0; at < size; at += getpagesize())
        memory[at] = 1;
    return argc > 2 && sleep(atoi(argv[2]));
}
