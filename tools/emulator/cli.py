"""The command line, and the one place that turns errors into exit statuses."""

import argparse
import logging
import os
import signal
import sys
import threading
from pathlib import Path

from . import boot, bytecode, host, kernel, rootfs
from .errors import BoardError
from .flavours import FLAVOURS, USERLANDS
from .job import Job

CHECKOUT = Path(__file__).resolve().parents[2]

_DESCRIPTION = """\
Run CMD as root on an emulated ARM board, in the current directory, with this checkout's gatorpy
on PATH. The status is CMD's, or 124 at the time limit, or 125 if the board itself failed."""

_EPILOG = "Built parts are kept in $GATORPY_BOARD_CACHE, or else $XDG_CACHE_HOME/gatorpy/board."


def main(argv: list[str]) -> int:
    options = _parse(argv)
    # Off a terminal, standard error is the command's alone.
    chatty = options.prepare or os.isatty(2)
    logging.basicConfig(format="board: %(message)s", level="INFO" if chatty else "ERROR")
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    os.umask(0o022)  # the guest's ordinary user must be able to read what we build
    try:
        return _act(options)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        return 128 + signal.SIGPIPE
    except (BoardError, OSError) as error:
        print(f"board: {error}", file=sys.stderr)
        return error.status if isinstance(error, BoardError) else BoardError.status


def _act(options: argparse.Namespace) -> int:
    if options.host_packages:
        print(*host.PACKAGES)
        return 0
    host.require_packages()
    if options.prepare:
        _prepare()
        return 0
    flavour = FLAVOURS[options.flavour]
    userland = USERLANDS[options.userland or flavour.kernel.architecture]
    job = Job(tuple(options.command), Path.cwd(), CHECKOUT)
    return boot.run(job, flavour, userland, options.timeout or None)


def _prepare() -> None:
    bytecode.compiler()
    for flavour in FLAVOURS.values():
        kernel.prepare(flavour.kernel)
    for userland in USERLANDS.values():
        rootfs.prepare(userland, CHECKOUT)


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="tools/board",
        usage="%(prog)s [options] -- CMD...",
        description=_DESCRIPTION,
        epilog=_EPILOG,
    )
    parser.add_argument("--flavour", choices=FLAVOURS, default="big-little", help="the machine")
    parser.add_argument("--userland", choices=USERLANDS, help="default: the same as the kernel")
    parser.add_argument(
        "--timeout",
        type=float,
        default=600,
        metavar="SECONDS",
        help="for the boot and the command, but not a build; 0 for none (default: %(default)s)",
    )
    parser.add_argument("--prepare", action="store_true", help="build every flavour, and exit")
    parser.add_argument(
        "--host-packages", action="store_true", help="list the Debian packages needed, and exit"
    )

    # Split here, because argparse would drop a later "--" that belongs to the command.
    split = argv.index("--") if "--" in argv else len(argv)
    options = parser.parse_args(argv[:split])
    options.command = argv[split + 1 :]

    if bool(options.command) == (options.prepare or options.host_packages):
        parser.error("give either a command after --, or one of --prepare and --host-packages")
    if not 0 <= options.timeout < threading.TIMEOUT_MAX:
        parser.error("--timeout takes a number of seconds, or 0 for no limit")
    if options.userland == "arm64" and FLAVOURS[options.flavour].kernel.architecture != "arm64":
        parser.error("a 32-bit kernel can't run a 64-bit userland")
    if options.userland == "armhf" and options.flavour == "16k":
        parser.error("Debian's armhf programs are laid out for 4K pages, and can't run on 16k")
    return options
