// stepper FOLDER PROGRAM: single-steps a program from its entry point, noting each call and return,
// so that its true stack is known at every instruction. Writes to FOLDER:
//   steps     for each new pair of pc and caller: 34 registers as ptrace gives them, the number of
//             callers, the number of stack bytes, the callers (outermost first), and the stack
//   maps, vdso
// For x86-64, and its 32-bit programs. With STEP_LOADER set, it starts in the dynamic loader.
#define _GNU_SOURCE
#include <elf.h>
#include <fcntl.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#define PC (narrow ? 12 : 16)
#define SP (narrow ? 15 : 19)

static pid_t child;
static int memory, narrow;
static uint64_t regs[34], callers[256], levels[256], depth;
static size_t regs_size;

static void check(int ok, const char *what) {
    if (!ok) {
        perror(what);
        exit(1);
    }
}

static uint64_t peek(uint64_t address, int size) {
    uint64_t value = 0;
    check(pread(memory, &value, size, address) > 0, "peek");
    return value;
}

static void poke(uint64_t address, uint64_t value, int size) {
    check(pwrite(memory, &value, size, address) == size, "poke");
}

static void get_regs(void) {
    struct iovec vector = {regs, sizeof regs};
    check(!ptrace(PTRACE_GETREGSET, child, NT_PRSTATUS, &vector), "get registers");
    regs_size = vector.iov_len;
    narrow = regs_size < 100;
    for (int n = 17; narrow && n >= 0; n--)
        regs[n] = (uint32_t)(regs[n / 2] >> n % 2 * 32);
}

static void set_regs(void) {
    uint32_t small[18];
    for (int n = 0; n < 18; n++)
        small[n] = regs[n];
    struct iovec vector = {narrow ? (void *)small : regs, regs_size};
    check(!ptrace(PTRACE_SETREGSET, child, NT_PRSTATUS, &vector), "set registers");
}

static int open_proc(const char *name, int flags) {
    char path[64];
    sprintf(path, "/proc/%d/%s", child, name);
    return open(path, flags);
}

static uint64_t return_address(void) { return peek(regs[SP], narrow ? 4 : 8); }

static int was_call(uint64_t pc, uint64_t sp) {
    return regs[SP] == sp - (narrow ? 4 : 8) && return_address() - pc - 2 < 7 &&
           regs[PC] != return_address();
}

static void run_to(uint64_t entry) {
    uint64_t old = peek(entry, 1);
    poke(entry, 0xcc, 1);
    ptrace(PTRACE_CONT, child, 0, 0);
    waitpid(child, 0, 0);
    poke(entry, old, 1);
    get_regs();
    regs[PC] = entry;
    set_regs();
}

static void push(uint64_t address, uint64_t sp) {
    check(depth < 256, "too deep");
    callers[depth] = address, levels[depth++] = sp;
}

static int is_new(void) {
    static uint8_t seen[1 << 22];
    uint64_t key = regs[PC] * 31 + (depth ? callers[depth - 1] : 0);
    uint8_t *place = &seen[key * 0x9e3779b97f4a7c15 >> 42];
    return !*place && (*place = 1);
}

static void write_step(FILE *out, uint64_t top) {
    static char stack[1 << 16];
    uint64_t size = top - regs[SP] < sizeof stack ? top - regs[SP] : sizeof stack;
    check(pread(memory, stack, size, regs[SP]) == size, "read the stack");
    fwrite(regs, 8, 34, out), fwrite(&depth, 8, 1, out), fwrite(&size, 8, 1, out);
    fwrite(callers, 8, depth, out), fwrite(stack, 1, size, out);
}

static void write_maps(void) {
    FILE *maps = fdopen(open_proc("maps", O_RDONLY), "r");
    FILE *copy = fopen("maps", "w"), *vdso = fopen("vdso", "w");
    uint64_t start, end;
    for (char line[4096]; fgets(line, sizeof line, maps); fputs(line, copy))
        if (strstr(line, "[vdso]") && sscanf(line, "%lx-%lx", &start, &end) == 2)
            for (; start < end; start += 8)
                fwrite(&(uint64_t){peek(start, 8)}, 8, 1, vdso);
}

static uint64_t entry_point(void) {
    int auxv = open_proc("auxv", O_RDONLY), size = narrow ? 4 : 8;
    uint64_t key = 0, value = 0;
    while (key != AT_ENTRY)
        check(read(auxv, &key, size) > 0 && read(auxv, &value, size) > 0, "auxv");
    return value;
}

int main(int argc, char **argv) {
    if (!(child = fork())) {
        check(!ptrace(PTRACE_TRACEME, 0, 0, 0), "ptrace");
        execv(argv[2], argv + 2);
        check(0, argv[2]);
    }
    int status, signal = 0;
    waitpid(child, &status, 0);
    check(WIFSTOPPED(status) && !chdir(argv[1]), "start");
    ptrace(PTRACE_SETOPTIONS, child, 0, PTRACE_O_TRACEEXIT | PTRACE_O_EXITKILL);
    memory = open_proc("mem", O_RDWR);
    get_regs();
    uint64_t top = regs[SP] + 16;
    if (!getenv("STEP_LOADER") && entry_point() != regs[PC])
        run_to(entry_point());

    FILE *out = fopen("steps", "w");
    for (;;) {
        uint64_t pc = regs[PC], sp = regs[SP];
        if (is_new())
            write_step(out, top);
        ptrace(PTRACE_SINGLESTEP, child, 0, signal);
        check(waitpid(child, &status, 0) == child && WIFSTOPPED(status), "step");
        if (status >> 16 == PTRACE_EVENT_EXIT)
            break;
        get_regs();
        if (signal) {
            push(pc, sp);
            push(return_address(), regs[SP]);
        } else if (was_call(pc, sp)) {
            push(return_address(), sp);
        } else if (depth && regs[PC] == callers[depth - 1] && regs[SP] >= levels[depth - 1]) {
            depth--;
        }
        signal = WSTOPSIG(status) == SIGTRAP ? 0 : WSTOPSIG(status);
    }
    write_maps();
    ptrace(PTRACE_CONT, child, 0, 0);
    waitpid(child, &status, 0);
    return status != 0;
}
