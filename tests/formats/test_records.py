"""Finding ring records in bulk, against a plain walk."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gatorpy.read.records import find_records, runs_at
from gatorpy.record.perf import scanning
from tests.support import made_up_records as perf


def header(kind, length):
    return kind | length * 8 << 48


# Words inside records that look like headers are what could mislead the search.
headers = st.builds(header, st.integers(0, 127), st.integers(1, 6))
any_word = headers | st.integers(0, 2**64 - 1) | st.just(0)
records = st.lists(st.lists(any_word, max_size=8), max_size=20).map(
    lambda bodies: [word for body in bodies for word in (header(9, 1 + len(body)), *body)]
)
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)


def walk(words):
    starts, at = [], 0
    while at < len(words):
        kind, size = words[at] & 0xFFFF_FFFF, words[at] >> 48
        if kind > 127 or size % 8 or not 0 < size // 8 <= len(words) - at:
            break
        starts.append(at)
        at += size // 8
    return starts, at == len(words)


def find(words):
    starts, is_sound = find_records(np.array(words, np.uint64))
    return starts.tolist(), is_sound


@seeded
@given(records)
def test_whole_records_are_found_as_a_walk_finds_them(words):
    assert find(words) == (walk(words)[0], True)


@seeded
@given(records, st.lists(any_word, max_size=30))
def test_the_search_stops_at_garbage_where_a_walk_does(words, garbage):
    assert find(words + garbage) == walk(words + garbage)


SAMPLER = {scanning.id_bytes(2)}


def lost(count, first_id=5):
    return perf.record(perf.LOST, 0, perf.words(first_id, count, 0, 0, 5))


def sample(event_id, *rest):
    return perf.record(perf.SAMPLE, 0, perf.words(event_id, 0, 0, *rest))


def test_losses_are_summed_and_lookalikes_inside_records_are_not():
    unaligned = perf.record(perf.SAMPLE, 0, bytes(4) + lost(1000) + bytes(4))
    assert scanning.count_lost(lost(3) + unaligned + lost(1000, first_id=6) + lost(40)) == 43


def test_the_estimate_counts_only_the_samplers_samples():
    data = (sample(1) + sample(2, 7) + sample(2)) * 10
    assert scanning.estimate_samples(data, SAMPLER) == 20


def test_old_records_that_show_through_a_short_stack_are_not_counted():
    throttle = perf.record(scanning.Record.THROTTLE, 0, bytes(48))
    stale = (lost(1000) + throttle + sample(2)) * 30
    data = (perf.record(perf.SAMPLE, 0, perf.words(2) + stale) + sample(1) * 20) * 200 + lost(3)
    assert scanning.count_lost(data) == 3
    assert not scanning.shows_throttling(data)
    assert scanning.shows_throttling(data[: len(data) // 200 // 8 * 8] + throttle)


def test_many_small_samples_are_all_counted():
    data = (sample(1) + sample(2, 7)) * 3000
    assert scanning.estimate_samples(data, SAMPLER) == 3000
    assert scanning.estimate_samples(data[: len(data) // 2], SAMPLER) == 1500


def test_samples_that_crowd_the_start_of_each_piece_are_not_overrated():
    rest = sample(2) * 200 + sample(1, 7) * 20_000
    pieces = (sample(1, n) + rest for n in range(300))
    total = sum(scanning.estimate_samples(piece, SAMPLER) for piece in pieces)
    assert total == pytest.approx(300 * 200, rel=0.2)


def test_a_backlog_is_split_between_records():
    pieces = list(scanning.split_records(sample(1) * 7, limit=100))
    assert pieces == [sample(1) * 3, sample(1) * 3, sample(1)]


@pytest.mark.parametrize("every", [1, 7, 500])
def test_lookalikes_in_many_records_or_in_few_are_passed_over(every):
    bodies = ([header(9, 2) if n % every == 0 else 0, 0, 0] for n in range(2000))
    words = [word for body in bodies for word in (header(9, 4), *body)]
    assert find(words) == (list(range(0, 8000, 4)), True)


@pytest.mark.parametrize("every", [1, 2])
def test_runs_are_copied_whether_or_not_they_adjoin(every):
    runs = [range(5 * n, 5 * n + 5) for n in range(0, 3000, every)]
    runs = [*runs[1000:], *runs[:999]]
    starts, lengths = np.array([(run.start, len(run)) for run in runs]).T
    found = runs_at(np.arange(15_000, dtype=np.uint64), starts, lengths)
    assert found.tolist() == [word for run in runs for word in run]
