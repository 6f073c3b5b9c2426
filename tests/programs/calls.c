/* Calls getppid CALLS times, or that often for each line of input if a second argument is given.
 * Usage: calls CALLS [each-line]
 */
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int argc, char **argv) {
    char line[16];
    while (argc < 3 || fgets(line, sizeof line, stdin)) {
        for (long n = atol(argv[1]); n > 0; n--)
            syscall(SYS_getppid);
        if (argc < 3)
            break;
        puts("done");
        fflush(stdout);
    }
    return 0;
}
