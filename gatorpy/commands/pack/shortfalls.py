"""What a packed capture lacks, of names and stacks."""

from __future__ import annotations

from collections.abc import Callable

from gatorpy.analysis.driver import Driver
from gatorpy.analysis.profile.profiles import Profiles
from gatorpy.analysis.profile.quality import Quality
from gatorpy.analysis.query import Query
from gatorpy.commands.pack.packer import Packer
from gatorpy.formats.stream.roles import CallGraph
from gatorpy.read.reader import Reader


def watch(packer: Packer, reader: Reader) -> Callable[[], list[str]]:
    """Call the result for the warnings, once the capture is packed."""
    driver = Driver(reader)
    profiles = driver.need(Profiles, Query("function"), with_unsampled=False)
    packer.on_batch.append(driver.add)

    def warnings() -> list[str]:
        quality = Quality(reader, profiles.chosen())
        has_stacks = reader.meta.stacks.call_graph is not CallGraph.NONE
        found = reader.faults() + quality.name_warnings()
        return found + (quality.stack_warnings() if has_stacks else [])

    return warnings
