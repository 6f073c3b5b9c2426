"""One boot of the board, from its parts to the command's exit status."""

import contextlib
import os
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from . import children, devicetree, initramfs, kernel, qemu, rootfs, streams
from .errors import BoardError, TimeLimitError
from .flavours import Flavour, Userland
from .job import Job


def run(job: Job, flavour: Flavour, userland: Userland, timeout_s: float | None) -> int:
    linux = kernel.prepare(flavour.kernel)
    root = rootfs.prepare(userland, job.checkout)
    archive = initramfs.build(job, root / "busybox", linux / "modules")

    # Everything that QEMU is handed is nameless, so a SIGKILL leaves no files either.
    with contextlib.ExitStack() as stack:
        pairs = [socket.socketpair() for _ in ("stdin", "stdout", "stderr", "status")]
        ours, theirs = ([stack.enter_context(pair[end]) for pair in pairs] for end in (0, 1))
        inherited = [port.fileno() for port in theirs]
        command = [*qemu.machine(flavour), *qemu.ports(inherited), *qemu.shares(job.shares)]

        def inherited_file(content: bytes) -> Path:
            file = stack.enter_context(tempfile.TemporaryFile())
            file.write(content)
            file.flush()
            inherited.append(file.fileno())
            return Path(f"/proc/self/fd/{file.fileno()}")

        command += qemu.boot(linux / "image", inherited_file(archive), root / "root.ext4")
        if flavour.clustered:
            command += ["-dtb", str(inherited_file(devicetree.big_little(qemu.machine(flavour))))]

        console = stack.enter_context(tempfile.TemporaryFile()).fileno()
        try:
            with _running(command, inherited, console):
                for port in theirs:
                    port.close()
                return streams.relay(ours, job.end_mark, timeout_s)
        except TimeoutError:
            raise TimeLimitError(
                f"stopped at the time limit of {timeout_s:g} s.\n  Raise it with --timeout."
            ) from None
        except EOFError:
            raise BoardError(
                f"the machine stopped before the command ended.\n{_last_words(console)}"
            ) from None


@contextlib.contextmanager
def _running(command: list[str], inherited: list[int], console: int) -> Iterator[None]:
    with subprocess.Popen(
        [*qemu.as_guest_user(), *children.tethered(command)],
        stdin=subprocess.DEVNULL,
        stdout=console,
        stderr=console,
        pass_fds=inherited,
    ) as machine:
        try:
            yield
        finally:
            # There is nothing to flush: the root is thrown away, and the shares have no cache.
            machine.kill()
            machine.wait()


def _last_words(console: int) -> str:
    """The console up to any panic. Every CPU's backtrace follows that, and would bury the cause."""
    output = os.pread(console, os.fstat(console).st_size, 0)
    before, panic, after = output.partition(b"Kernel panic")
    return children.tail(before + panic + after.partition(b"\n")[0], lines=60)
