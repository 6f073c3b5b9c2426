"""The project's Python dependencies, installed for the guest."""

import email
from pathlib import Path

from . import children, host, requirements
from .flavours import PYTHON_VERSION, Userland

_RECORDING = {"trio", "pyudev", "msgpack"}

# pip doesn't widen a manylinux_2_N tag to older ones. The guest has glibc 2.36.
_PLATFORMS = ["manylinux2014_aarch64", *(f"manylinux_2_{n}_aarch64" for n in range(17, 37))]


def wanted(pyproject: Path, userland: Userland) -> list[str]:
    chosen = requirements.applicable(requirements.declared(pyproject), userland.machine)
    if userland.recording_only:
        return [each for each in chosen if requirements.name_of(each) in _RECORDING]
    return chosen


def install(specifiers: list[str], userland: Userland, site: Path) -> None:
    # Dependencies are followed here, a level at a time, so that their markers suit the guest.
    installed: set[str] = set()
    while specifiers:
        _pip_install(specifiers, site)
        installed.update(map(requirements.name_of, specifiers))
        needed = requirements.applicable(_required_by_packages(site), userland.machine)
        specifiers = [each for each in needed if requirements.name_of(each) not in installed]

    if userland.recording_only:
        # msgpack has no 32-bit ARM wheel, but its 64-bit one holds the pure fallback.
        for extension in list(site.rglob("*.so")):
            extension.unlink()


def _pip_install(specifiers: list[str], site: Path) -> None:
    children.run(
        [
            *host.pip(),
            "install",
            "--no-deps",
            "--no-compile",
            "--only-binary=:all:",
            f"--python-version={PYTHON_VERSION}",
            *(f"--platform={platform}" for platform in _PLATFORMS),
            f"--target={site}",
            *specifiers,
        ]
    )


def _required_by_packages(site: Path) -> list[str]:
    return [
        requirement
        for metadata in sorted(site.glob("*.dist-info/METADATA"))
        for requirement in email.message_from_string(metadata.read_text(encoding="utf-8")).get_all(
            "Requires-Dist", []
        )
    ]
