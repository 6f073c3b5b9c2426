"""`gatorpy pack`, and the packing that `record --pack` ends with."""

from __future__ import annotations


def check_recording(output: str) -> None:
    raise NotImplementedError


def after_recording(output: str, codec: str | None) -> None:
    raise NotImplementedError
