"""The system calls that the ptrace engine treats specially, and what a signal does to each.

A stop looks to a call like a signal. See signal(7).
"""

from __future__ import annotations

from enum import Enum, auto
from functools import cache
from typing import NamedTuple


class CallKind(Enum):
    RESUMES = auto()  # the kernel takes it up again, with the time that was left
    RESUMED = auto()  # restart_syscall, which is one of those after a stop
    READS = auto()  # depends on the descriptor. `argument` holds its flags, if any
    WRITES = auto()  # likewise
    RECEIVES = auto()  # resumes, unless the socket has a timeout. `argument` holds its flags
    SENDS = auto()  # can return with part of its bytes sent. `argument` holds its flags
    COPIES = auto()  # likewise, with `argument` their number
    BATCH = auto()  # can return with some of its messages moved. `argument` holds its flags
    FAILS = auto()  # with EINTR. `argument` points to its timeout, if it can have one
    FAILS_MS = auto()  # likewise, with `argument` a number of milliseconds
    UNSAFE = auto()  # can return with part of its work done, in some other way
    FINAL = auto()  # must never be made again
    EXECS = auto()  # `argument` is the path
    TRACES = auto()  # may be the workload's own use of ptrace


class TracedCall(NamedTuple):
    name: str
    kind: CallKind
    argument: int | None


_COLUMNS = {"x86_64": 0, "i386": 1, "aarch64": 2, "riscv64": 2, "arm": 3}
_TABLE = """
restart_syscall         RESUMED   -  219    0  128    0
nanosleep               RESUMES   -   35  162  101  162
clock_nanosleep         RESUMES   -  230  267  115  265
clock_nanosleep_time64  RESUMES   -    -  407    -  407
futex                   RESUMES   -  202  240   98  240
futex_time64            RESUMES   -    -  422    -  422
futex_waitv             RESUMES   -  449  449  449  449
poll                    RESUMES   -    7  168    -  168
ppoll                   RESUMES   -  271  309   73  336
ppoll_time64            RESUMES   -    -  414    -  414
select                  RESUMES   -   23   82    -    -
_newselect              RESUMES   -    -  142    -  142
pselect6                RESUMES   -  270  308   72  335
pselect6_time64         RESUMES   -    -  413    -  413
pause                   RESUMES   -   34   29    -   29
rt_sigsuspend           RESUMES   -  130  179  133  179
wait4                   RESUMES   -   61  114  260  114
waitid                  RESUMES   -  247  284   95  280
waitpid                 RESUMES   -    -    7    -    -
flock                   RESUMES   -   73  143   32  143
fcntl                   RESUMES   -   72   55   25   55
fcntl64                 RESUMES   -    -  221    -  221
msgrcv                  RESUMES   -   70  401  188  302
read                    READS     -    0    3   63    3
readv                   READS     -   19  145   65  145
accept                  RECEIVES  -   43    -  202  285
accept4                 RECEIVES  -  288  364  242  366
recv                    RECEIVES  3    -    -    -  291
recvfrom                RECEIVES  3   45  371  207  292
recvmsg                 RECEIVES  2   47  372  212  297
epoll_wait              FAILS_MS  3  232  256    -  252
epoll_pwait             FAILS_MS  3  281  319   22  346
epoll_pwait2            FAILS     3  441  441  441  441
rt_sigtimedwait         FAILS     2  128  177  137  177
rt_sigtimedwait_time64  FAILS     2    -  421    -  421
semop                   FAILS     -   65    -  193  298
semtimedop              FAILS     3  220    -  192  312
semtimedop_time64       FAILS     3    -  420    -  420
io_getevents            UNSAFE    -  208  247    4  245
io_pgetevents           UNSAFE    -  333  385  292  399
io_uring_enter          UNSAFE    -  426  426  426  426
recvmmsg                BATCH     3  299  337  243  365
recvmmsg_time64         BATCH     3    -  417    -  417
sendmmsg                BATCH     3  307  345  269  374
connect                 UNSAFE    -   42  362  203  283
socketcall              UNSAFE    -    -  102    -    -
splice                  UNSAFE    -  275  313   76  340
tee                     UNSAFE    -  276  315   77  342
vmsplice                UNSAFE    -  278  316   75  343
preadv2                 READS     5  327  378  286  392
pwritev2                WRITES    5  328  379  287  393
getdents64              UNSAFE    -  217  220   61  217
ioctl                   UNSAFE    -   16   54   29   54
pread64                 READS     -   17  180   67  180
preadv                  READS     -  295  333   69  361
write                   WRITES    -    1    4   64    4
writev                  WRITES    -   20  146   66  146
send                    SENDS     3    -    -    -  289
sendto                  SENDS     3   44  369  206  290
sendmsg                 SENDS     2   46  370  211  296
getrandom               COPIES    1  318  355  278  384
sendfile                COPIES    3   40  187   71  187
sendfile64              COPIES    3    -  239    -  239
copy_file_range         COPIES    4  326  377  285  391
close                   FINAL     -    3    6   57    6
sigreturn               FINAL     -    -  119    -  119
rt_sigreturn            FINAL     -   15  173  139  173
execve                  EXECS     0   59   11  221   11
execveat                EXECS     1  322  358  281  387
ptrace                  TRACES    -  101   26  117   26
clone                   TRACES    -   56  120  220  120
"""


@cache
def traced_calls(abi: str) -> dict[int, TracedCall]:
    """Returns the calls that the tracer must handle, by number."""
    calls = {}
    for name, kind, argument, *numbers in map(str.split, _TABLE.strip().splitlines()):
        if (number := numbers[_COLUMNS[abi]]) != "-":
            place = None if argument == "-" else int(argument)
            calls[int(number)] = TracedCall(name, CallKind[kind], place)
    return calls
