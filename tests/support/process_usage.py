"""Reads a process's resource usage from /proc."""

import os
from pathlib import Path


def _read_proc_fields(pid, name):
    lines = Path(f"/proc/{pid}/{name}").read_text().splitlines()
    return {key: value.split() for key, _, value in (line.partition(":") for line in lines)}


def read_cpu_time_s(pid):
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def read_written_bytes(pid):
    return int(_read_proc_fields(pid, "io")["write_bytes"][0])


def read_resource_usage(pid):
    status = _read_proc_fields(pid, "status")
    return {
        "megabytes": int(status["VmRSS"][0]) * 1024 / 1e6,
        "threads": int(status["Threads"][0]),
        "descriptors": len(list(Path(f"/proc/{pid}/fd").iterdir())),
    }
