/* Runs a command while every counter of one CPU is held by pinned events.
 * Usage: hog CPU COMMAND...
 */
#include <linux/perf_event.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int argc, char **argv) {
    struct perf_event_attr attr = {.size = sizeof attr, .pinned = 1};
    for (int held = 0; held < 32; held++)
        if (syscall(SYS_perf_event_open, &attr, -1, atoi(argv[1]), -1, 0) < 0)
            return 99;
    execvp(argv[2], argv + 2);
    return 127;
}
