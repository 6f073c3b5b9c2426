/* For over three seconds, brief processes spin on a shallow stack in the middle of the heap. */
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#include "spin.h"

static void spawn(void) {
    for (int i = 0; i < 175; i++) {
        if (!fork()) {
            SPIN(0.02);
            _exit(0);
        }
        SPIN(0.002);
        wait(0);
    }
    exit(0);
}

int main(void) {
    char *heap = memset(malloc(120 << 10), 1, 120 << 10);
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = heap, .ss_size = 32 << 10};
    makecontext(&context, spawn, 0);
    setcontext(&context);
}
