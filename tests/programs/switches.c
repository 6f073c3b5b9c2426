/* Usage: switches COMMAND...
 * Runs COMMAND, and prints the kernel's count of the times that its tree left a CPU.
 */
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv) {
    if (!fork()) {
        execvp(argv[1], argv + 1);
        _exit(127);
    }
    int status;
    struct rusage used;
    wait3(&status, 0, &used);
    printf("%ld\n", used.ru_nvcsw + used.ru_nivcsw);
    return status != 0;
}
