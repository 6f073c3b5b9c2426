/* Takes 300 page faults in heavy() and 100 in light(), whatever the machine's pace. */
#include <sys/mman.h>
#include <unistd.h>

#define FAULT(count)                                                                      \
    for (long page = 0, size = getpagesize(); page < (count); page++)                     \
        *(volatile char *)mmap(0, size, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) = 1

void heavy(void) { FAULT(300); }

void light(void) { FAULT(100); }

int main(void) {
    heavy();
    light();
}
