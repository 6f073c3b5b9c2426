/* Usage: lineage LIBRARY LIBRARY
 * Works for 0.1 s in each of: a vforked child, a forked one, each library's function (the second is
 * loaded where the first was), a thread that outlives the first, and what that thread execs.
 * With -DPLUGIN=NAME it is such a library.
 */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "spin.h"

#define WORK(name) \
    __attribute__((noinline)) void name(void) { SPIN(0.1); }

#ifdef PLUGIN
WORK(PLUGIN)
void enter(void) { PLUGIN(); }
#else
WORK(in_vforked)
WORK(in_forked)
WORK(in_thread)
WORK(after_exec)

static void *outlive(void *program) {
    in_thread();
    execl(program, program, NULL);
    return NULL;
}

int main(int argc, char **argv) {
    if (argc == 1) {
        after_exec();
        return 7;
    }
    if (!vfork()) {
        in_vforked();
        _exit(0);
    }
    if (!fork()) {
        in_forked();
        _exit(0);
    }
    while (wait(NULL) > 0) {}
    for (int i = 1; i < argc; i++) {
        void *library = dlopen(argv[i], RTLD_NOW);
        void (*enter)(void) = dlsym(library, "enter");
        printf("%p\n", enter);
        enter();
        dlclose(library);
    }
    fflush(stdout);
    pthread_create(&(pthread_t){0}, NULL, outlive, argv[0]);
    pthread_exit(NULL);
}
#endif
