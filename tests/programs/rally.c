/* Usage: rally ROUNDS
 * Two processes take turns, each working for 2 ms and then waking the other. On one CPU, one of
 * them is always waiting in read or write, where neither spends any time to speak of.
 */
#include <stdlib.h>
#include <unistd.h>

#include "spin.h"

__attribute__((noinline)) void work(void) { SPIN(0.002); }

int main(int argc, char **argv) {
    int there[2], back[2];
    char ball = 0;
    if (pipe(there) || pipe(back) || write(back[1], &ball, 1) != 1)
        return 1;
    int is_child = !fork(), from = is_child ? there[0] : back[0], to = is_child ? back[1] : there[1];
    for (int round = atoi(argv[1]); round > 0; round--) {
        if (read(from, &ball, 1) != 1)
            return 1;
        work();
        if (write(to, &ball, 1) != 1)
            return 1;
    }
    return 0;
}
