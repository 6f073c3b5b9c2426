// Runs exactly 1 + 2 * 500000 + 3 = 1,000,004 instructions, the exit system call included.
    .globl _start
    .type _start, %function
_start:
    ldr x1, =500000
1:  subs x1, x1, #1
    b.ne 1b
    mov x0, #0
    mov x8, #93
    svc #0
    .size _start, . - _start
