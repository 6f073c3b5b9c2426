"""Stacks at every instruction of a program, against the calls and returns seen in stepping it."""

import struct
from dataclasses import replace

import numpy as np
import pytest

from gatorpy.symbols.unwind.walk import Ending, Link, Method, strip_authentication
from tests.symbols.unwind.stepping import untrue


def builds(*names):
    return pytest.mark.parametrize(
        "name", [pytest.param(n, marks=[] if n == "x86" else pytest.mark.slow) for n in names]
    )


def leaves(steps, results):
    return {steps.name(found[0]) for found, _, _ in results}


@builds(
    "x86",
    "x86-lazy-lld-debug-frame",
    "x86-static",
    "x86-frame-pointers",
    "x86-32",
    "aarch64-lazy-signed",
    "arm-thumb-lazy-exidx",
)
@pytest.mark.parametrize("method", [Method.TABLES, Method.FRAME_POINTERS])
def test_every_instruction_unwinds_to_the_entry_point(stepped, name, method):
    steps = stepped(name)
    results = steps.walk(method)
    assert not steps.faults(results)[:5]
    assert not steps.walks.guessed.any()
    assert not steps.unwinder.damaged
    assert {"leaf", "large", "realigned", "handler"} <= leaves(steps, results[::3])


@builds("x86-no-tables", "aarch64-no-tables", "arm-thumb-stripped", "arm-frame-pointers")
def test_code_with_no_tables_is_followed_and_never_wrong(stepped, name):
    steps = stepped(name)
    results = steps.walk()
    assert not steps.faults(untrue(results))[:5]
    assert sum(ending is Ending.ROOT for _, ending, _ in results) >= 0.99 * len(results)


@builds("aarch64-no-tables", "arm-thumb-no-tables")
def test_code_that_only_a_computed_goto_reaches_needs_no_table(stepped, name):
    steps = stepped(name)
    results = [result for result in steps.walk() if steps.name(result[2][0]) == "interpreter"]
    ends = [ending for _, ending, _ in results]
    assert not untrue(results)
    assert len(ends) > 20
    assert set(ends) == {Ending.ROOT}


@builds("x86")
def test_the_steps_pass_through_the_plt_and_the_vdso(stepped, name):
    steps = stepped(name)
    pcs = np.array([stack[0] for stack in steps.stacks], np.uint64)
    assert "[vdso]" in {steps.paths[binary] for binary in steps.locate(None, pcs)[0]}
    assert "qsort@plt" in steps.codes[0].names(steps.locate(None, pcs)[1])


@builds("x86", "x86-32", "aarch64-lazy-signed", "arm-thumb-lazy-exidx")
def test_a_signal_leaves_two_exact_addresses_below_its_handler(stepped, name):
    steps = stepped(name)
    results = steps.walk()
    flags = steps.split(steps.walks.interrupted)
    several = [(f, found) for f, (found, _, _) in zip(flags, results, strict=True) if sum(f) > 1]
    in_handler = [f for f, found in several if steps.name(found[0]) == "handler"]
    assert in_handler
    assert all(f == [True] * 3 + [False] * (len(f) - 3) for f in in_handler)


@builds("aarch64-lazy-signed")
def test_signed_return_addresses_are_stripped(stepped, name):
    steps = stepped(name)
    links = steps.threads.registers[:, 30]
    callers = {stack[1] for stack in steps.stacks if len(stack) > 1}
    signed = links[links >> np.uint64(48) != 0]
    assert len(signed) > 20
    assert set(strip_authentication(signed).tolist()) <= callers


@builds("aarch64-lazy-signed")
def test_signatures_are_stripped_on_a_kernel_with_39_bit_addresses(stepped, name):
    steps = stepped(name)
    assert max(map(max, steps.stacks)) < 1 << 39
    [row] = [n for n, stack in enumerate(steps.stacks) if steps.name(stack[0]) == "fill"][:1]
    registers = steps.threads.registers.copy()
    registers[row, 30] |= np.uint64(0x5A << 39)
    found, ending, true = steps.walk(threads=replace(steps.threads, registers=registers))[row]
    assert (found, ending) == (true, Ending.ROOT)


@builds("arm-thumb-lazy-exidx")
def test_a_32_bit_kernel_has_its_own_register_bits(stepped, name):
    steps = stepped(name)
    registers = steps.threads.registers[:, [*range(13), 14, 13, 15]]
    threads = replace(steps.threads, machine="arm", mask=0xFFFF, registers=registers)
    assert not steps.faults(steps.walk(threads=threads))[:5]


@builds("x86", "aarch64-lazy-signed", "arm-thumb-lazy-exidx")
@pytest.mark.parametrize("size", [0, 100, 512])
def test_a_stack_deeper_than_its_copy_is_cut(stepped, name, size):
    steps = stepped(name)
    results = steps.walk(threads=steps.with_stack(size))
    assert not untrue(results)
    assert sum(ending is Ending.CUT for _, ending, _ in results) > 50


@builds("x86")
def test_a_stack_at_the_limit_is_cut_only_if_it_goes_on(stepped, name):
    for found, ending, true in stepped(name).walk(max_frames=5):
        assert found == true[:5]
        assert ending is (Ending.ROOT if len(true) <= 5 else Ending.CUT)


def kernel_chain(steps, row):
    """The return addresses of a walk from the frame pointer, as the kernel does it."""
    threads = steps.threads
    fp, sp = threads.registers[row, [6, 7] if threads.machine == "x86_64" else [29, 31]].tolist()
    stack = threads.memory[threads.stack_start[row] :][: threads.stack_bytes[row]]
    chain = []
    while 0 <= fp - sp <= len(stack) - 16 and len(chain) < 20:
        fp, address = struct.unpack_from("<QQ", stack, fp - sp)
        chain.append(address & (1 << 48) - 1)
    return chain


@builds("x86", "x86-frame-pointers", "aarch64-lazy-signed")
@pytest.mark.parametrize("size", [0, 128])
def test_the_first_frames_join_the_kernels_chain_with_none_skipped(stepped, name, size):
    steps = stepped(name)
    results = steps.walk(Method.LEAF, steps.for_leaf(size))
    assert not untrue(results)
    for row, (found, ending, true) in enumerate(results):
        rest = kernel_chain(steps, row)[steps.walks.passed[row] :]
        if ending is Ending.JOINS:
            assert rest[0] == true[len(found)]
        elif ending is Ending.GAP and name != "x86":  # whose frame pointer may be any data
            assert not rest or rest[0] in [*true[len(found) :], 0]


@builds("x86-frame-pointers", "aarch64-lazy-signed")
def test_the_programs_own_functions_always_reach_the_kernels_chain(stepped, name):
    steps = stepped(name)
    results = steps.walk(Method.LEAF, steps.for_leaf())
    for row, (found, _, true) in enumerate(results):
        if steps.name(true[0]) in ("leaf", "tail_call", "fill", "table", "early_out"):
            whole = found + kernel_chain(steps, row)[steps.walks.passed[row] :]
            assert whole[:2] == true[:2]


@builds("arm-thumb-lazy-exidx")
def test_thumb_never_joins_the_kernels_chain(stepped, name):
    steps = stepped(name)
    results = steps.walk(Method.LEAF, steps.with_stack(128))
    assert not untrue(results)
    assert {ending for _, ending, _ in results} == {Ending.CUT, Ending.ROOT}
    assert all(len(found) > 1 for found, _, true in results if steps.name(true[0]) == "leaf")


@builds("x86", "x86-frame-pointers")
def test_tables_tell_which_callers_keep_no_record(stepped, name):
    steps = stepped(name)
    steps.walk()
    calls = sorted({address - 1 for stack in steps.stacks for address in stack[1:]})
    links = steps.unwinder.links("x86_64", *steps.locate(None, np.array(calls, np.uint64)))
    lacks = links == Link.BROKEN
    by_name = dict(zip(map(steps.name, calls), lacks.tolist(), strict=True))
    assert by_name["crowded"] == by_name["table"] == (name == "x86")
    assert not by_name["variable"]
    assert not by_name["realigned"]


@builds("x86-frame-pointers", "aarch64-lazy-signed", "arm-frame-pointers")
def test_the_pc_and_stack_pointer_alone_are_enough(stepped, name):
    steps = stepped(name)
    results = steps.walk(threads=steps.with_registers(*steps.few[-2:]))
    assert not steps.faults(untrue(results))[:5]
    # As in a system call, the innermost function has saved its return address.
    returns = {address for stack in steps.stacks for address in stack[1:]}
    blocked = [r for r in results if r[2][0] in returns and steps.name(r[2][0]) == "crowded"]
    assert len(blocked) == 7
    assert not steps.faults(blocked)


@builds("x86-frame-pointers")
def test_code_with_no_file_is_walked_by_frame_pointer(stepped, name):
    steps = stepped(name)
    results = steps.walk(codes=[None, *steps.codes[1:]])
    in_libc = [r for r in results if len(r[2]) > 2 and steps.name(r[2][1]) in ("qsort", "qsort_r")]
    assert len(in_libc) > 50
    assert all(found == true for found, _, true in in_libc)


@builds("x86", "arm-thumb-lazy-exidx")
def test_scanning_gets_past_a_missing_library_and_marks_its_guesses(stepped, name):
    steps = stepped(name)
    codes = [
        None if "libc" in path else c for path, c in zip(steps.paths, steps.codes, strict=True)
    ]
    rows = [n for n, true in enumerate(steps.stacks) if steps.name(true[0]) == "compare"]
    plain, scanned = steps.walk(codes=codes), steps.walk(codes=codes, scan=True)
    guesses = steps.split(steps.walks.guessed)
    assert rows
    for row in rows:
        (sure, ending, true), found = plain[row], scanned[row][0]
        assert (sure, ending) == (true[:2], Ending.CUT)
        assert guesses[row] == [False] * 2 + [True] * (len(found) - 2)
        assert next(address for address in true if steps.name(address) == "main") in found
