"""PLT stubs are named as objdump names them, or by the call that leads to each."""

import re

import pytest

from tests.symbols.building import as_recorded, build, offsets, output, symbols_of

pytestmark = pytest.mark.slow
# Each caller makes one call, so its target is known whatever order the linker chooses.
SOURCE = """
int plain(void), taken(void), step(void) __asm__("_ZN4game4stepEv");
static int fast(void) { return 1; }
static void *pick(void) { return fast; }
static void *pick_again(void) { return pick; }
static int chosen(void) __attribute__((ifunc("pick")));
static int second(void) __attribute__((ifunc("pick_again")));
int call_chosen(void) { return chosen() + 1; }
int call_second(void) { return second() + 1; }
#ifdef STATIC
int main(void) { return 0; }
#else
void *address(void) { return taken; }
int call_plain(void) { return plain() + 1; }
int call_taken(void) { return taken() + 1; }
int call_step(void) { return step() + 1; }
__attribute__((target(OTHER_MODE))) int call_mixed(void) { return plain(); }
#endif
"""
STATIC = "-static -DSTATIC -e main"
AARCH64, ARM = "aarch64-linux-gnu-gcc", "arm-linux-gnueabihf-gcc"
OTHER_MODE = {"cc": "sse2", AARCH64: "+simd", ARM: "thumb"}
CALL = re.compile(r"\t(?:call|jmp|blx?|b|b\.w)\s+(\w+) <(?!__x86[\w.]+>|__Thumb\w+>)")
CALLED = {"step": "game::step", "mixed": "plain"}


@pytest.mark.parametrize(
    "command",
    [
        "cc -shared",
        "cc -shared -Wl,-z,now",
        "cc -shared -Wl,-z,ibtplt",
        "cc -shared -fuse-ld=lld",
        "cc -shared -fuse-ld=lld -fcf-protection -Wl,-z,force-ibt,-z,now",
        f"cc {STATIC}",
        f"cc {STATIC} -fuse-ld=lld",
        "cc -m32 -shared",
        "cc -m32 -shared -Wl,-z,now,-z,relro,-z,ibtplt",
        "cc -m32 -shared -fuse-ld=lld",
        f"cc -m32 {STATIC} -fno-pic",
        f"{AARCH64} -shared",
        f"{AARCH64} -shared -mbranch-protection=standard -Wl,-z,pac-plt",
        f"{AARCH64} -shared -fuse-ld=lld -mbranch-protection=standard",
        f"{AARCH64} {STATIC} -mbranch-protection=standard",
        f"{ARM} -shared",
        f"{ARM} -shared -Wl,--long-plt",
        f"{ARM} -shared -fuse-ld=lld",
        f"{ARM} -shared -fuse-ld=lld -Wl,--section-start=.got.plt=0x20000000",
        f"{ARM} {STATIC}",
    ],
)
def test_each_stub_is_named_for_the_function_that_it_leads_to(tmp_path, command):
    compiler, *flags = command.split()
    common = ("-nostdlib", "-fPIC", "-O2", f'-DOTHER_MODE="{OTHER_MODE[compiler]}"')
    path = build(tmp_path / "app", *common, *flags, compiler=compiler, source=SOURCE)
    objdump = "objdump" if compiler == "cc" else compiler.replace("gcc", "objdump")
    listing = output(objdump, "-d", "--no-show-raw-insn", path)
    symbols = symbols_of(as_recorded(path))

    expected = {}
    for name, body in re.findall(r"<call_(\w+)>:\n(.*?)(?:\n\n|\Z)", listing, re.DOTALL):
        for target in CALL.findall(body):
            # No stub is shorter than 8 bytes.
            expected |= {int(target, 16) + at: f"{CALLED.get(name, name)}@plt" for at in (0, 7)}
    assert len(set(expected.values())) == (2 if "STATIC" in command else 5)
    assert symbols.names(offsets(path, expected)) == list(expected.values())

    # objdump guesses by order, which is right only for GNU ld.
    labelled = re.findall(r"<(plain|taken)@plt>:\n(.*?)\n\n", listing, re.DOTALL)
    for name, body in () if "lld" in command else labelled:
        jump = re.search(r"(\w+):\t(?:jmp +\*|br\t|ldr\tpc)", body)
        assert symbols.names(offsets(path, [int(jump[1], 16)])) == [f"{name}@plt"]
    if "STATIC" not in command:
        header = re.search(r"section \.plt:\n\n(\w+)", listing)
        assert symbols.names(offsets(path, [int(header[1], 16) + 8])) == [None]
