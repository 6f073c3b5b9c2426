/* Has the symbols of a Python whose version gatorpy does not know. */
#include <time.h>
char _PyRuntime[4096] = {1};
const unsigned long Py_Version = 0x036300f0;
void PyEval_EvalCode(void) {
    while (clock() < CLOCKS_PER_SEC / 2)
        for (volatile int i = 0; i < 1000000; i++) {}
}
int main(void) { PyEval_EvalCode(); }
