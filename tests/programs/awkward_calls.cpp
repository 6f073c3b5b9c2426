// Calls that a return probe would get wrong, or would abort the program in.
#include <execinfo.h>
#include <unistd.h>
#include <cstdio>
#include <stdexcept>
#include <thread>

#define OWN __attribute__((noipa))

namespace scene {
OWN int thrower(int n) {
    if (n % 2) throw std::runtime_error("odd");
    return n;
}
}

OWN int depth_of_stack() {
    void *frames[64];
    return backtrace(frames, 64);
}

OWN int nap() {
    usleep(20000);
    return 1;
}
OWN int jumps() { return nap(); }

volatile int sink;
OWN void nests(int n) {
    if (n) nests(n - 1);
    sink = n;
}

OWN int chooses(int n) {
    switch (n % 8) {
        case 0: return sink + 3;
        case 1: return sink * 7;
        case 2: sink = 9; return 1;
        case 3: return sink ^ 11;
        case 4: sink = 2; return 5;
        case 5: return sink - 40;
        default: return nap();
    }
}

int main() {
    int caught = 0;
    for (int n = 0; n < 10; n++) {
        try {
            scene::thrower(n);
        } catch (const std::runtime_error &) {
            caught++;
        }
    }
    std::thread other([] { for (int n = 0; n < 3; n++) jumps(); });
    for (int n = 0; n < 3; n++) jumps();
    other.join();
    if (!fork()) _exit(jumps());
    nests(4);
    for (int n = 0; n < 8; n++) chooses(n);
    usleep(300000);
    printf("%d caught, %d frames\n", caught, depth_of_stack());
}
