"""perf's ring records, packed by hand from perf_event_open(2). Nothing here comes from gatorpy."""

import struct

IP, TID, TIME, ADDR, READ, CALLCHAIN = 1, 2, 4, 8, 16, 32
PERIOD, RAW, IDENTIFIER, REGS_INTR = 1 << 8, 1 << 10, 1 << 16, 1 << 18
COMMON = IDENTIFIER | TID | TIME
LOST, COMM, EXIT, THROTTLE, FORK, COUNT, SAMPLE, MMAP2 = 2, 3, 4, 5, 7, 8, 9, 10
SWITCH, SWITCH_CPU_WIDE = 14, 15
IN_KERNEL, IN_USER, EXEC, OUT, EXACT = 1, 2, 1 << 13, 1 << 13, 1 << 14
KERNEL_CONTEXT, USER_CONTEXT = 2**64 - 128, 2**64 - 512


def words(*values):
    return struct.pack(f"<{len(values)}Q", *values)


def ids(*values):
    return struct.pack(f"<{len(values)}i", *values)


def text(value):
    return value + bytes(8 - len(value) % 8)


def raw(payload):
    payload += bytes(-(len(payload) + 4) % 8)
    return struct.pack("<I", len(payload)) + payload


def record(kind, misc, body):
    return struct.pack("<IHH", kind, misc, 8 + len(body)) + body


class Tracepoints:
    """Formats and payloads for a kernel with this common header and this size of `long`."""

    def __init__(self, common_bytes=8, long_bytes=8):
        state = "q" if long_bytes == 8 else "i"
        power = [("u32 state", "I"), ("u32 cpu_id", "I")]
        self._common_bytes = common_bytes
        self.layouts = {
            "sched:sched_switch": [
                *[("char prev_comm[16]", "16s"), ("pid_t prev_pid", "i"), ("int prev_prio", "i")],
                *[("long prev_state", state), ("char next_comm[16]", "16s")],
                *[("pid_t next_pid", "i"), ("int next_prio", "i")],
            ],
            "sched:sched_waking": [("char comm[16]", "16s"), ("pid_t pid", "i")],
            "power:cpu_idle": power,
            "power:cpu_frequency": power,
            "app:open": [("__data_loc char[] path", "I"), ("int flags", "i"), ("u8 key[3]", "3s")],
        }

    def format(self, name):
        lines = [f"name: {name}", f"ID: {list(self.layouts).index(name)}", "format:"]
        lines.append("\tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;")
        for declaration, code, offset in self._fields(name):
            size, signed = struct.calcsize(code), int(code in "iq")
            lines.append(
                f"\tfield:{declaration};\toffset:{offset};\tsize:{size};\tsigned:{signed};"
            )
        return "\n".join(lines)

    def payload(self, name, *values):
        data = b"\xee" * self._common_bytes
        for (_, code, offset), value in zip(self._fields(name), values, strict=True):
            data = data.ljust(offset, b"\xee") + struct.pack(f"<{code}", value)
        return data

    def _fields(self, name):
        offset = self._common_bytes
        for declaration, code in self.layouts[name]:
            size = struct.calcsize(code)
            offset += 0 if code.endswith("s") else -offset % size
            yield declaration, code, offset
            offset += size
