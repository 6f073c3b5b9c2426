"""A made-up capture of 100 ms, of which the page's tests know every moment.

CPU 0   app until 50, idle in state 1 until 60, then worker
CPU 1   the thread MARKUP until 20, idle, and records lost from 70 to 80
app     preempted at 50, and so runnable from then on
worker  blocked from 2 until it is woken at 55
"""

from tests.commands.export.captures import Program
from tests.support.made_up import PREEMPTED

WHOLE = (0, 0.1)
MARKUP = "<img src=x>"
SOURCE = ["int main() {", "  parse();", "}", "void parse() { /* <script>alert(1)</script> */ }"]


class _Timed(Program):
    def sample_at(self, ms, *stack, **options):
        self._ms = ms
        self.sample(*stack, **options)


def save(folder):
    (source := folder / "app.c").write_text("\n".join(SOURCE))
    threads = {11: b"worker", 12: MARKUP.encode()}
    program = _Timed(b"/bin/<i>app", str(source), threads, clusters={1: 1})
    made = program.made
    made.running({0: [11], 1: [12]})
    made.switch(2, 11, 10)
    made.switch(50, 10, 0, state=PREEMPTED)
    made.idle(50, 1)
    made.wake(55, 11)
    made.idle(60, None)
    made.switch(60, 0, 11)
    made.slices(12, 20, 0, 69, 12, 70, 0, cpu=1)
    made.switch(73, 0, 12, cpu=1, lost=True)
    made.switch(76, 12, 0, cpu=1, lost=True)
    made.lost(80, 2, cpu=1)
    made.slices(0, 80, 12, 81, 0, cpu=1)
    made.add(2, "mark", name="load")
    made.add(50, "mark", name=f"{MARKUP} solve")
    made.add(3, "notice", code="odd", text=f"{MARKUP} is a warning.")
    for ms in range(5, 45):
        program.sample_at(ms, ("main", 2), ("parse", 4))
    for ms in range(65, 95):
        program.sample_at(ms, "work", "solve", tid=11)
    for ms in range(5, 15):
        program.sample_at(ms, "work", "<script>", tid=12, cpu=1)
    return program.save(folder / "story.gpy")
