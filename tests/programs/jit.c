/* Usage: jit HOW NAME. Runs a loop in anonymous memory, names it NAME in its perf map, and prints
   the map's path. HOW is how the map comes to be:
     early    written at once; then the program waits for the end of its input, and adds a line
     late     written as the program exits, as Java does
     append   added to what an earlier process with this pid left, as Python does
     stale    only left by an earlier process
     link     a symbolic link to a map
     foreign  another user's
     huge     70 MB */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "spin.h"

#define IS(how) (strcmp(argv[1], how) == 0)

/* Position-independent and self-contained, so a copy runs on any architecture. */
__attribute__((section("copied"), no_stack_protector)) void loop(void) {
    for (volatile int step = 0; step < 1000000; step++) {}
}
extern char __start_copied[], __stop_copied[];

int main(int argc, char **argv) {
    char path[64];
    sprintf(path, "/tmp/perf-%d.map", getpid());
    puts(path);
    fflush(stdout);
    unlink(path);
    if (IS("append") || IS("stale")) {
        FILE *old = fopen(path, "w");
        fputs("0 7fffffffffffffff left_over\n", old);
        fclose(old);
        struct timespec long_ago[2] = {{1000, 0}, {1000, 0}};
        utimensat(AT_FDCWD, path, long_ago, 0);
    }
    if (IS("link")) {
        char target[4096];
        strcat(getcwd(target, 4000), "/linked.map");
        symlink(target, path);
    }
    if (IS("foreign")) fchown(creat(path, 0666), 12345, 12345);

    size_t size = __stop_copied - __start_copied;
    char *code = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANON, -1, 0);
    memcpy(code, __start_copied, size);
    __builtin___clear_cache(code, code + size);
    void (*copy)(void) = (void (*)(void))(code + ((char *)loop - __start_copied));
    for (double end = cpu_seconds() + 0.05; cpu_seconds() < end;) copy();

    if (IS("append")) while (getchar() != EOF) {}
    if (IS("stale")) return 0;
    /* Without O_CREAT, which /tmp may refuse on another user's file. */
    FILE *map = fopen(path, IS("foreign") ? "r+" : "a");
    fprintf(map, "%lx %zx %s\n", (unsigned long)code, size, argv[2]);
    for (int line = 0; IS("huge") && line < 70000; line++) fprintf(map, "1 1 %01000d\n", 0);
    if (IS("early")) {
        fputs("10 1 in two ", map);
        fflush(map);
        while (getchar() != EOF) {}
        fputs("halves\n20 1 with no newline", map);
    }
    return 0;
}
