"""`annotate` on made-up samples in real binaries, against binutils."""

import json
import os
import re
import shutil
import subprocess
import sys
from functools import cache

import pytest

import gatorpy
from gatorpy.cli.main import main
from tests.commands.diff.built import SOURCE, TARGETS, Built, compile_to, listed, sampled
from tests.commands.diff.profiles import PID, saved
from tests.support import needs
from tests.support.cli import CHECKOUT
from tests.support.made_up import CODE, KERNEL_TEXT, MadeUp, packed
from tests.symbols.building import extents, output

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return cache(lambda target="aarch64": Built(tmp_path_factory.mktemp(target), target))


@pytest.fixture
def command(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    return lambda *words: (main(["annotate", *map(str, words)]), *capsys.readouterr())


def warned(found, text):
    return any(text in warning for warning in found["warnings"])


def stem(text):
    """The mnemonic, less what disassemblers spell differently."""
    name = text.split()[0].removesuffix(".n").removesuffix(".w")
    return {"movk": "mov", "movz": "mov", "stmdb": "push", "ldmia": "pop"}.get(name, name)


@pytest.mark.parametrize("target", TARGETS)
def test_instructions_targets_and_lines_are_those_of_binutils(built, target):
    one = built(target)
    found, lines = one.annotate(), one.lines()
    rows = {row["address"]: row for row in found["instructions"]}
    assert list(rows) == list(one.listing)
    assert any(text.startswith(".word") for text in one.listing.values()) == (
        target in ("arm", "thumb")
    )
    for address, text in one.listing.items():
        row = rows[address]
        assert stem(row["text"]).startswith(stem(text)), text
        assert row["samples"] == one.counts.get(address, 0)
        if text.startswith(".word"):
            assert row["text"].split() == text.split()
            continue
        assert [row["line"], *(inner["line"] for inner in row["inlined"])] == lines[address]
        branch = re.match(r"(?:[jb]|call|[ct]b)[^@;/]*?(\w+) <(.*)>", text)
        expected = (int(branch[1], 16), branch[2]) if branch else (None, None)
        assert (row["target"], row["target_name"]) == expected, text
    own = sum(one.counts.values())
    assert found["samples"] == own
    assert rows[one.call]["total_pct"] == pytest.approx(
        100 * (10 + one.counts[one.call]) / (own + 10), abs=1e-3
    )

    work, mix = found["source"]
    assert (work["function"], mix["function"], mix["inlined"]) == ("work", "mix", True)
    for depth, block in enumerate((work, mix)):
        for line in block["lines"]:
            there = [at for at in one.counts if lines[at][depth : depth + 1] == [line["line"]]]
            assert line["samples"] == sum(one.counts[at] for at in there)
    texts = {line["line"]: line["text"] for line in work["lines"]}
    assert set(texts) >= set(range(6, 15)) and texts[8] == "    while (count--) {"


def test_risc_v_is_as_llvm_has_it(tmp_path):
    (tmp_path / "a.s").write_text(
        ".globl work\n.type work,@function\nwork: addi a0,a0,-1\n mul a1,a1,a0\n bnez a0,work\n"
        " blt a1,a2,work\n jal ra,other\n ret\n.size work,.-work\n"
        ".type other,@function\nother: ret\n.size other,.-other\n"
    )
    flags = ("-triple=riscv64", "-mattr=+c,+m", "-filetype=obj")
    output("llvm-mc", *flags, tmp_path / "a.s", "-o", tmp_path / "a.o")
    output("ld.lld", "--build-id", "-e", "work", tmp_path / "a.o", "-o", binary := tmp_path / "app")
    text = output("llvm-objdump", "-d", "--mattr=+c,+m", "--disassemble-symbols=work", binary)
    listing = {int(at, 16): rest for at, rest in re.findall(r"^ +([0-9a-f]+):(.*)", text, re.M)}
    capture = saved(tmp_path / "a.gpy", sampled(binary, [(min(listing),)], machine="riscv64"))
    rows = gatorpy.open(capture).annotate("work")["instructions"]
    assert [row["address"] for row in rows] == list(listing)
    assert [row["target_name"] for row in rows] == [None, None, "work", "work", "other", None]
    assert rows[1]["text"] == "mul a1, a1, a0"


def test_bytes_that_cannot_be_decoded_do_not_spoil_what_follows(tmp_path):
    body = r"nop\n .byte 0x06, 0xb8\n hot: xor %eax, %eax\n .fill 2100, 3, 0xc0ff48\n ret"
    source = rf'asm(".globl main\n .type main,@function\n main: {body}\n .size main,.-main");'
    binary = compile_to(tmp_path, "x86-64", source=source)
    capture = saved(tmp_path / "a.gpy", sampled(binary, [(extents(binary)["main"][0] + 3,)]))
    rows = gatorpy.open(capture).annotate("main")["instructions"]
    start = ["nop", "(unknown) 06b8", "xorl %eax, %eax"]
    assert [row["text"] for row in rows] == [*start, *["incq %rax"] * 2100, "retq"]
    assert rows[2]["samples"] == 1


def test_a_function_that_is_only_inlined_has_its_own_instructions(built):
    one = built()
    found, inside = one.annotate("mix"), [at for at, lines in one.lines().items() if lines[1:]]
    assert found["inlined"] and [row["address"] for row in found["instructions"]] == inside
    hot = {line["line"]: line["samples"] for line in found["source"][0]["lines"] if line["samples"]}
    assert hot == {4: sum(one.counts[at] for at in inside)}


def test_the_page_fits_and_keeps_control_characters_off_the_terminal(built, command):
    status, out, errors = command(" WORK ", built().capture)
    assert status == 0 and "\x1b" not in out + errors and "\t" not in out
    assert max(map(len, out.splitlines())) <= 80
    assert "<helper>" in out and "(mix, from line 9)" in out and "not precise" in out
    assert r"/* \x1b[2J \xe9 */" in command("work", built().capture, "--wide")[1]
    assert json.loads(command("work", built().capture, "--json")[1]) == built().annotate()


def test_cold_stretches_are_folded_and_precise_samples_get_no_note(built, command, tmp_path):
    sampling = {"event": "cycles", "rate_hz": 997, "call_chains": True, "precise": 2}
    made = sampled(built().binary, [(min(built().listing),)], sampling=sampling)
    _, out, _ = command("work", saved(tmp_path / "a.gpy", made))
    assert f"... {len(built().listing) - 4} instructions with no samples" in out
    assert "not precise" not in out and "<helper>" not in out
    _, out, _ = command("work", tmp_path / "a.gpy", "--full")
    assert "no samples" not in out and "<helper>" in out


def test_the_capture_may_come_first_but_not_alone(built, command):
    assert command(built().capture, "work") == command("work", built().capture)
    status, _, errors = command(built().capture)
    assert status == 2 and f"annotate FUNCTION {built().capture}" in errors


def test_a_mistyped_name_or_folder_is_told(built, command):
    status, _, errors = command("wrok", built().capture)
    assert status == 1 and "Did you mean work?" in errors
    status, _, errors = command("work", built().capture, "--source", "/no/such")
    assert status == 1 and "--source: there is no folder" in errors


def test_sources_that_moved_changed_or_are_no_files(tmp_path):
    one = Built(tmp_path / "build")

    def look(**options):
        found = one.annotate(**options)
        lines = {line["line"]: line for line in found["source"][0]["lines"]}
        assert sum(line["samples"] for line in lines.values()) == found["samples"]
        return lines[8]["text"], " ".join(found["warnings"])

    moved = tmp_path / "moved"
    shutil.copytree(one.source.parent, moved / "src")
    (moved / "work.c").write_text("another file of that name\n" * 20)
    one.source.unlink()
    text, said = look()
    assert text is None and "give its folder with --source" in said
    text, said = look(source=moved)
    assert text == "    while (count--) {" and "newer" not in said

    one.source.write_bytes(b"\xef\xbb\xbf\x0c" + SOURCE.encode("latin-1").replace(b"\n", b"\r\n"))
    text, said = look()
    assert text == "    while (count--) {" and "is newer than the capture" in said
    one.source.write_text("short\n")
    text, said = look()
    assert text is None and "it is not what was built" in said
    os.truncate(one.source, 1 << 30)
    assert "is over 16" in look()[1]
    one.source.unlink()
    os.mkfifo(one.source)
    assert "is not a regular file" in look()[1]


def test_another_builds_code_is_never_shown_and_a_pack_keeps_its_lines(tmp_path, capsys):
    one = Built(tmp_path)
    right = one.annotate()
    assert main(["pack", str(one.capture), "-o", str(tmp_path / "packed.gpy")]) == 0
    (tmp_path / "kept").mkdir()
    shutil.copy(one.binary, tmp_path / "kept")
    compile_to(tmp_path, "aarch64", "-O0")
    with pytest.raises(gatorpy.CaptureError, match="another build"):
        one.annotate()

    found = gatorpy.open(tmp_path / "packed.gpy").annotate("work")
    assert {row["text"] for row in found["instructions"]} == {None}
    assert warned(found, "no instructions for") and warned(found, "another build")
    hot = [[x for x in f["source"][0]["lines"] if x["samples"]] for f in (found, right)]
    assert hot[0] == hot[1]
    found = gatorpy.open(one.capture, symbols=tmp_path / "kept").annotate("work")
    assert found["instructions"] == right["instructions"]


def test_without_dwarf_there_are_instructions(tmp_path):
    one = Built(tmp_path, "aarch64", "-g0")
    found = one.annotate()
    assert found["source"] == [] and warned(found, "build it with -g")
    assert [row["address"] for row in found["instructions"]] == list(one.listing)


def test_a_stripped_thumb_library_is_decoded_with_a_warning(tmp_path):
    binary = compile_to(tmp_path, "thumb", "-shared", "-fPIC")
    listing = listed(binary, "work", "arm-linux-gnueabihf-objdump")
    subprocess.run([needs.program("arm-linux-gnueabihf-strip"), binary], check=True)
    made = sampled(binary, [(min(listing),)], machine="armv7l")
    found = gatorpy.open(saved(tmp_path / "a.gpy", made)).annotate("work")
    assert [row["address"] for row in found["instructions"]][:10] == list(listing)[:10]
    assert "helper@plt" in [row["target_name"] for row in found["instructions"]]
    assert warned(found, "no mapping symbols")


def test_without_capstone_there_are_lines_and_addresses(built, command, monkeypatch):
    monkeypatch.setitem(sys.modules, "capstone", None)
    status, out, errors = command("work", built().capture)
    assert status == 0 and "pip install '.[all]'" in errors
    assert "while (count--)" in out and f"{min(built().listing):x}" in out


def test_the_kernels_and_a_jits_functions_have_addresses(tmp_path, command):
    made = MadeUp()
    made.process(PID, b"node", maps={CODE: b"//anon"})
    made.add(-5, "kallsyms", **packed(b"%x T do_syscall\n" % KERNEL_TEXT))
    made.add(-5, "jit", pid=PID, **packed(b"%x 100 JS:hot\n" % CODE))
    for ms in (1, 2, 3):
        made.sample(ms, PID, KERNEL_TEXT + 8)
    made.sample(4, PID, CODE + 4)
    capture = saved(tmp_path / "a.gpy", made)
    status, out, errors = command("do_syscall", capture)
    assert status == 0 and "not its code" in errors
    assert ["100.0%", "3", f"{KERNEL_TEXT + 8:x}"] in [line.split() for line in out.splitlines()]
    status, out, errors = command("JS:hot", capture)
    assert status == 0 and "a JIT's code is not kept" in errors and f"{CODE + 4:x}" in out
    status, _, errors = command("main", saved(tmp_path / "empty.gpy", MadeUp()))
    assert status == 1 and "no samples to annotate" in errors


def test_a_boards_packed_capture_has_the_samples_of_its_report():
    capture = gatorpy.open(CHECKOUT / "tests/fixtures/format-1/packed.gpy")
    row = capture.report()["rows"][0]
    found = capture.annotate(row["function"])
    assert {key: found[key] for key in ("samples", "self_pct", "total_pct")}.items() <= row.items()
    assert sum(one["samples"] for one in found["instructions"]) == row["samples"]
