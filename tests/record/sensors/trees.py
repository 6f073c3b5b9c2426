"""The sysfs files of some sensors."""


def folder(path, **files):
    return {f"{path}/{name}": f"{value}\n" for name, value in files.items()}


def _zone(zone, name, joules):
    path = f"sys/class/powercap/{zone}"
    return folder(path, name=name, energy_uj=joules * 10**6, max_energy_range_uj=262143328850)


_HWMON = "sys/class/hwmon/hwmon0"
INA226 = folder(
    _HWMON, name="ina226", in0_input=5, in1_input=5000, curr1_input=500, power1_input=2_500_000
)
INA3221 = (
    folder(_HWMON, name="ina3221", update_interval=50)
    | folder(_HWMON, in1_label="VDD_CPU", in1_input=5000, curr1_input=400, in4_input=2000)
    | folder(_HWMON, in2_label="VDD_IN", in2_input=5000, curr2_input=1200, in5_input=6000)
    | folder(_HWMON, in3_enable=0, in3_input=0, curr3_input=0, in6_input=0)
    | folder(_HWMON, in7_label="sum of shunt voltages", in7_input=8000, curr4_input=1600)
)
BATTERY = folder(
    "sys/class/power_supply/BAT0",
    type="Battery",
    status="Discharging",
    voltage_now=4_000_000,
    current_now=-750_000,
) | folder("sys/class/power_supply/AC", type="Mains", power_now=1)
RAPL = (
    _zone("intel-rapl:0", "package-0", 10)
    | _zone("intel-rapl:0:0", "core", 6)
    | _zone("intel-rapl:0:1", "dram", 2)
    | _zone("intel-rapl:1", "package-1", 20)
    | _zone("intel-rapl-mmio:0", "package-0", 10)
)
HEALTH = (
    folder("sys/class/thermal/thermal_zone0", type="cpu-thermal", temp=81_500)
    | folder("sys/class/thermal/cooling_device0", type="cpufreq-cpu0", cur_state=2)
    | folder("sys/class/thermal/cooling_device1", type="pwm-fan", cur_state=3)
    | folder("sys/class/hwmon/hwmon9", name="rpi_volt", in0_lcrit_alarm=0)
    | folder(
        "sys/devices/system/cpu/cpufreq/policy0",
        related_cpus="0 1 2 3",
        scaling_available_frequencies="600000 1000000 1400000 ",
        cpuinfo_max_freq=1_800_000,  # with boost
        scaling_max_freq=1_000_000,
    )
    | folder("sys/class/devfreq/dmc", cur_freq=800_000_000)
    | folder("proc", meminfo="MemTotal: 1000 kB\nMemFree: 100 kB\nMemAvailable: 400 kB")
    | folder("sys/block/mmcblk0", device="", stat="  10 20 30 40 50 60 70 80 0 0 0")
    | folder("sys/block/loop0", stat="1 1 1 1 1 1 1 1 0 0 0")
    | folder("sys/class/net/eth0", device="")
    | folder("sys/class/net/eth0/statistics", rx_bytes=11, tx_bytes=22)
    | folder("sys/class/net/lo/statistics", rx_bytes=1, tx_bytes=1)
)


def v3d_stats(render_ns):
    rows = [f"{queue}\t100\t7\t{ns}" for queue, ns in (("bin", 0), ("render", render_ns))]
    return "\n".join(["queue\ttimestamp\tjobs\truntime", *rows])


def fdinfo(driver, client=3, resident="64 MiB", **engines_ns):
    keys = {"driver": driver, "client-id": client, "resident-memory": resident}
    keys |= {f"engine-{name}": f"{ns} ns" for name, ns in engines_ns.items()}
    return "pos:\t0\n" + "".join(f"drm-{key}:\t{value}\n" for key, value in keys.items())


PMIC = """\
   3V3_SYS_A current(1)=0.10000000A
  VDD_CORE_A current(7)={amps:.8f}A
   3V3_SYS_V volt(9)=3.00000000V
  VDD_CORE_V volt(15)=0.50000000V
     EXT5V_V volt(24)=5.10000000V
"""
_DEVFREQ = "sys/class/devfreq"
PI_5 = {"proc/device-tree/compatible": "raspberrypi,5-model-b\0brcm,bcm2712\0", "dev/vcio": ""}
PI_5 |= folder("sys/bus/platform/drivers/v3d/1002000000.v3d", gpu_stats=v3d_stats(0))
RK3588 = (
    folder(f"{_DEVFREQ}/fb000000.gpu", cur_freq=300_000_000, load="95@300000000Hz")
    | folder(f"{_DEVFREQ}/fdab0000.npu", cur_freq=10**9, load="100@1000000000Hz")
    | folder(f"{_DEVFREQ}/dmc", cur_freq=528_000_000, load="12@528000000Hz")
    | folder("sys/kernel/debug/rknpu", load="NPU load:  Core0: 61%, Core1:  7%, Core2:  0%,")
)
ORIN = folder(f"{_DEVFREQ}/17000000.gpu", cur_freq=624_750_000) | folder(
    f"{_DEVFREQ}/17000000.gpu/device", load=425
)
