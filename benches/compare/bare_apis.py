"""The two stacks that are C libraries with no MPI above them: ours, and UCX's own benchmark."""

import os
import socket
import subprocess
import time
from pathlib import Path

from stacks import BUILT, UCX_SHM, UCX_TCP, build_on_c_interface, prefix

C, UCX_PERFTEST = "c", "ucx-perftest"
TESTS = ["latency", "rate", "bandwidth"]


def c_command(arguments: list[str]) -> list[str]:
    program = build_on_c_interface(Path(__file__).with_name("tagged.c"))
    return [str(BUILT / "prepost"), "run", "-n", "2", "--", str(program), *arguments]


def listens(port: int) -> bool:
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
    return any(row[1].endswith(f":{port:04X}") and row[3] == "0A" for row in rows)


def ucx_perftest(test: str, size: int, memory: str = "host") -> float:
    """One figure from `tag_lat` or `tag_bw`, in our units. Its stream has no acknowledgements."""
    with socket.create_server(("127.0.0.1", 0)) as reserved:
        port = reserved.getsockname()[1]
    settings = UCX_SHM if os.environ.get("PREPOST_RAILS") == "shm" else UCX_TCP
    if memory != "host":
        settings = settings | {"UCX_TLS": settings["UCX_TLS"] + ",cuda_copy,cuda_ipc"}
    steps = max(
        100, min(500_000 if "sm" in settings["UCX_TLS"] else 20_000, (2 << 30) // max(size, 1))
    )
    tool = ["timeout", "-k", "2", "120", str(prefix("ompi") / "bin/ucx_perftest"), "-p", str(port)]
    work = ["-t", "tag_lat"] if test == "latency" else ["-t", "tag_bw", "-O", "64"]
    work += ["-s", str(size), "-n", str(steps), "-w", str(steps // 10), "-m", memory, "-f", "-v"]
    env = os.environ | settings
    with subprocess.Popen([*tool, "-c", "1", *work], env=env, stdout=subprocess.DEVNULL) as server:
        while not listens(port) and server.poll() is None:
            time.sleep(0.01)
        report = subprocess.check_output([*tool, "-c", "0", "127.0.0.1", *work], env=env, text=True)
    # The last column is messages a second over the whole run, each direction counted.
    rate = float(report.split()[-1].split(",")[-1])
    return {"latency": 1e9 / rate, "rate": rate / 1e6, "bandwidth": rate * size / 1e9}[test]
