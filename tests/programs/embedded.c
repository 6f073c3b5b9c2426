/* A program that runs a Python script of its own accord. */
#include <Python.h>
int main(int argc, char **argv) { return Py_BytesMain(argc, argv); }
