"""`gatorpy record --remote`: joins the connection to the capture's places on this machine."""

from __future__ import annotations

import os
import shlex
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from importlib.util import find_spec

from gatorpy.cli import arguments, finishing, flight, remote, terminal, tuning
from gatorpy.cli.status_line import StatusLine
from gatorpy.errors import CaptureError, GatorpyError
from gatorpy.formats.stream import compression, framing
from gatorpy.formats.stream.framing import Frame, Kind
from gatorpy.record.destination import STANDARD_OUTPUT, Destination
from gatorpy.remote.fetching import Fetcher, reconnected
from gatorpy.remote.session import RemoteSession, Request
from gatorpy.remote.ssh import Disconnected, Dropped, Ssh, write_all
from gatorpy.remote.start import start_agent
from gatorpy.text.words import count_of, format_size, printable

_PROGRESS_S = 0.25
_OVERRUN_BYTES = 256 << 20  # what the board's rings, queue and symbols may add to --max-size


def record(given: Namespace) -> int:
    if given.output in ("/dev/stdout", "/dev/fd/1", "/proc/self/fd/1"):
        given.output = STANDARD_OUTPUT
    with ExitStack() as resources:
        output = _Output(given.output, resources)
        _fill_closed_streams()
        command = given.ssh or os.environ.get(remote.SSH_VARIABLE, "")
        ssh = resources.enter_context(Ssh(given.remote, command))
        session = RemoteSession(
            ssh, _request(given), _Progress(resources.enter_context(StatusLine()))
        )
        fetcher = Fetcher(session)
        try:
            with session.taking_signals():
                start_agent(ssh, given.remote_python, given.sudo)
                session.start()
                pieces = session.capture()
                if given.last:
                    on_dump = partial(_fetch, fetcher=fetcher)
                    pieces = flight.without_dumps(pieces, output.destination, on_dump)
                _receive(pieces, output, fetcher, given.view)
        except Disconnected as lost:
            resources.close()  # first, so that the board ends the run
            has_names = isinstance(lost, Dropped) and _fetch_again(given, command, output)
            raise Disconnected(
                lost.cause, *lost.fixes, *output.what_is_left(session, has_names)
            ) from None
        except KeyboardInterrupt:
            terminal.say("interrupted.", *output.what_is_left(session))
            raise
    assert session.status is not None
    if session.status < 0:
        cause = f"the recorder on {given.remote} was killed by signal {-session.status}."
        raise GatorpyError(cause, *output.what_is_left(session))
    if session.was_told_to_sudo and not given.sudo:
        terminal.say(f"to run with sudo on {given.remote}, add --sudo.")
    if output.is_begun:
        _conclude(given, output, fetcher)
    return session.status


def _fill_closed_streams() -> None:
    """Opens any closed standard stream, or the capture could take its descriptor number."""
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(fd)


def _request(given: Namespace) -> Request:
    # The board may have a zstd that this machine lacks.
    codec = [] if compression.zstd_module() else ["--compress", "zlib"]
    is_piped = given.output == STANDARD_OUTPUT
    return Request(
        typed=[*codec, *given.typed],
        shown="standard output" if is_piped else given.output,
        patience_s=given.remote_timeout or remote.DEFAULT_TIMEOUT_S,
        has_command=bool(given.command),
        stdout=2 if is_piped else 1,
        most_bytes=None if given.last else given.max_size and 2 * given.max_size + _OVERRUN_BYTES,
        takes_dumps=bool(given.last),
    )


class _Output:
    """Checked at once, but touched only when the board's run has started."""

    def __init__(self, path: str, resources: ExitStack) -> None:
        self.destination = Destination(path)
        self._resources = resources
        self._fd: int | None = None

    @property
    def is_begun(self) -> bool:
        return self._fd is not None

    def write(self, data: bytes) -> None:
        try:
            if self._fd is None:
                self._fd = self.destination.open()
                self._resources.callback(os.close, self._fd)
            write_all(self._fd, data)
        except OSError as failure:
            raise self.destination.error(failure) from None

    def what_is_left(self, session: RemoteSession, has_names: bool = False) -> list[str]:
        if not (self.is_begun and self.destination.is_file):
            return []
        is_cut = session.status is None or session.status < 0
        state = "is cut short, but can be read" if is_cut else "is whole"
        names = "Its binaries were fetched" if has_names else "For names, it may need --symbols DIR"
        return [f"{self.destination.path} {state}. {names}."]


def _receive(pieces: Iterator[bytes], output: _Output, fetcher: Fetcher, is_viewed: bool) -> None:
    if output.destination.is_file and not is_viewed:
        for data in pieces:
            output.write(data)
        # Only now, so that the fetching is not in the profile.
        if output.is_begun:
            _fetch(output.destination.path, fetcher)
        return
    # A live reader looks for each binary once, so that must be here before the frame that needs it.
    last: list[Frame] = []
    frames = _passing(pieces, output.write, last)
    try:
        _fetch(frames, fetcher)
        for _ in frames:
            pass
    finally:
        for frame in last:
            output.write(framing.encode(frame.kind, frame.sequence, frame.body))


def _passing(
    pieces: Iterator[bytes], write: Callable[[bytes], None], last: list[Frame]
) -> Iterator[Frame]:
    """Yields frames, and writes each when the next is asked for. The trailer is left in `last`."""
    decoder = framing.Decoder()
    for data in pieces:
        for frame in decoder.feed(data):
            yield frame
            if frame.kind == Kind.TRAILER:
                last[:] = [frame]
            else:
                write(framing.encode(frame.kind, frame.sequence, frame.body))


def _fetch(capture: str | Iterator[Frame], fetcher: Fetcher) -> None:
    if not find_spec("numpy"):
        terminal.warn(["no binaries are fetched, since choosing them needs numpy."])
        return
    tuning.before_numpy()
    from gatorpy.remote.fetching import fetch_hits

    with suppress(CaptureError):  # the board has said why there is none, or the report will
        fetch_hits(capture, fetcher.fetch)


def _fetch_again(given: Namespace, command: str, output: _Output) -> bool:
    """Whether the report will have all its names."""
    if not (output.is_begun and output.destination.is_file and find_spec("numpy")):
        return False
    terminal.say(f"the connection has dropped. Trying {given.remote} once more, for the binaries.")
    connection = reconnected(given.remote, command, given.remote_python, _request(given))
    with suppress(Disconnected, KeyboardInterrupt), connection as fetcher:
        _fetch(output.destination.path, fetcher)
        terminal.warn(fetcher.warnings())
        return not fetcher.warnings()
    return False


def _conclude(given: Namespace, output: _Output, fetcher: Fetcher) -> None:
    terminal.warn(fetcher.warnings())
    if fetcher.files:
        files, size = count_of(fetcher.files, "file"), format_size(fetcher.size_bytes)
        terminal.say(f"fetched {files} from {given.remote}, {size}, for the report's names.")
    is_packed = given.output in finishing.finish(given, output.destination.written)
    if is_packed:
        size = format_size(os.path.getsize(given.output))
        terminal.say(f"unwound its stacks here, which leaves {size} in {given.output}.")
    is_system = not (given.workload_only or given.pid or given.engine == "ptrace")
    terminal.tell(
        printable(f"  {line}") for line in finishing.contents(given, is_system, is_packed)
    )
    if output.destination.is_file:
        path = "" if given.output == arguments.DEFAULT_CAPTURE else f" {shlex.quote(given.output)}"
        by = " --by thread" if given.freq == 0 else ""
        terminal.tell([printable(f"  Next: gatorpy report{by}{path}")])


class _Progress:
    def __init__(self, line: StatusLine) -> None:
        self._line = line
        self._due_s = 0.0

    def __call__(self, session: RemoteSession) -> None:
        if self._line.enabled and time.monotonic() >= self._due_s:
            self._due_s = time.monotonic() + _PROGRESS_S
            where = printable(session.target)
            text = f"recording on {where}, {format_size(session.capture_bytes)}"
            text = text if session.status is None else f"fetching binaries from {where}"
            self._line.show(f"gatorpy: {text}")
