/* Lives for 5 ms of CPU time, in the function that -DFUNCTION names. */
#include "spin.h"

void FUNCTION(void) { SPIN(0.005); }

int main(void) {
    FUNCTION();
    return 0;
}
