// first runs 200,000,000 instructions and second 400,000,000, to within three.
#define LOOP(name, turns) \
    .type name, %function; name: ldr x1, =turns; 1: subs x1, x1, #1; b.ne 1b; ret; .size name, . - name

LOOP(first, 100000000)
LOOP(second, 200000000)

    .globl _start
    .type _start, %function
_start:
    bl first
    bl second
    mov x0, #0
    mov x8, #93
    svc #0
    .size _start, . - _start
