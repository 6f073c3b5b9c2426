/* new_programs COUNT: makes, runs and removes so many copies of itself, each with its own build ID.
 * The number so far is the size of the file `made`. With no argument it is such a copy, and spins.
 */
#define _GNU_SOURCE
#include <elf.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static char image[1 << 20];

int main(int argc, char **argv) {
    if (argc < 2) {
        for (volatile int step = 0; step < 1000000; step++) {}
        return 0;
    }
    ssize_t size = read(open("/proc/self/exe", O_RDONLY), image, sizeof image);
    Elf32_Nhdr header = {.n_namesz = 4, .n_descsz = 20, .n_type = NT_GNU_BUILD_ID};
    char *note = memmem(image, size, &header, sizeof header), name[32];
    int made = open("made", O_WRONLY | O_CREAT | O_TRUNC, 0600);
    if (!note || made < 0) return 2;
    for (int number = 1; number <= atoi(argv[1]); number++) {
        memcpy(note + sizeof header + header.n_namesz, &number, sizeof number);
        snprintf(name, sizeof name, "./new%d", number);
        int file = open(name, O_WRONLY | O_CREAT, 0700);
        if (write(file, image, size) != size || close(file)) return perror(name), 2;
        if (!vfork()) _exit(execl(name, name, NULL));
        wait(NULL);
        if (unlink(name) || ftruncate(made, number)) return perror(name), 2;
    }
    return 0;
}
