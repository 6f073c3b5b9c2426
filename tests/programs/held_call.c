// One call of held(), which says that it has begun and returns at the end of the input.
#include <stdio.h>

__attribute__((noipa)) int held(void) {
    puts("in");
    fflush(stdout);
    return getchar() + 1;
}

int main(void) { return held(); }
