"""Described machines: made-up proc/ and sys/ trees."""

from gatorpy.formats.kernel import tracepoint
from gatorpy.linux.machine import read_machine

CPUS = "sys/devices/system/cpu"
PMUS = "sys/bus/event_source/devices"


def write_tree(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content)
    return str(root)


def two_clusters(root, **more):
    """Four little cores and two big ones, of which the last is offline, and a memory controller."""
    files = {f"{CPUS}/present": "0-5\n", f"{CPUS}/online": "0-4\n"}
    for cpu in range(6):
        files[f"{CPUS}/cpu{cpu}/cpu_capacity"] = "485\n" if cpu < 4 else "1024\n"
        if cpu < 5:
            midr = "0x00000000410fd034\n" if cpu < 4 else "0x00000000410fd082\n"
            files[f"{CPUS}/cpu{cpu}/regs/identification/midr_el1"] = midr
    for name, number, cpus in (("armv8_cortex_a53", 8, "0-3"), ("armv8_cortex_a72", 9, "4-5")):
        files[f"{PMUS}/{name}/type"] = f"{number}\n"
        files[f"{PMUS}/{name}/cpus"] = f"{cpus}\n"
        files[f"{PMUS}/{name}/format/event"] = "config:0-15\n"
        files[f"{PMUS}/{name}/format/long"] = "config1:0\n"
        files[f"{PMUS}/{name}/events/inst_retired"] = "event=0x0008\n"
    files[f"{PMUS}/armv8_cortex_a72/events/inst_spec"] = "event=0x001b\n"
    files |= {
        f"{PMUS}/ddr/type": "12\n",
        f"{PMUS}/ddr/cpumask": "1\n",
        f"{PMUS}/ddr/format/event": "config:0-7,32-35\n",
        f"{PMUS}/ddr/events/read-bytes": "event=0x1a5\n",
        f"{PMUS}/ddr/events/read-bytes.scale": "6.103515625e-5\n",
        f"{PMUS}/ddr/events/read-bytes.unit": "MiB\n",
    }
    return read_machine(write_tree(root, files | more))


class Tracepoints:
    names = ("sched:sched_switch", "sched:sched_waking", "power:cpu_idle", "power:cpu_frequency")

    def get(self, name):
        if name in self.names:
            return tracepoint.parse(name, f"ID: {100 + self.names.index(name)}\n")
        return None
