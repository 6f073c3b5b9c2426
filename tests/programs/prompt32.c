/* A 32-bit x86 program with no C library. It writes a byte, waits for one, and exits. */
static void call(int number, int fd, char *byte) {
    __asm__ volatile("int $0x80" : "+a"(number) : "b"(fd), "c"(byte), "d"(1) : "memory");
}

void _start(void) {
    char byte = '>';
    call(4, 1, &byte);
    call(3, 0, &byte);
    call(1, 0, 0);
}
