"""What the tests share: running a command to its end, and reading the counters that it left."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from stacks import BUILT, DEBIAN, TESTED, Stack, mpiexec

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = ROOT / "tests/mpi/programs"
PREPOST = BUILT / "prepost"
UNUSED = "ran without using prepost"

NATIVE = ["ompi+prepost", "ompi4+prepost"]
MPICHS = ["mpich+prepost", "mvapich+prepost"]
FALLBACK = ["ompi+libfabric", "ompi4+libfabric"]
ALL = NATIVE + MPICHS + FALLBACK


def case(name, *values, full=False):
    """The arguments of a test: the stack called `name`, then `values`."""
    marks = {"conda": TESTED[name].mpi != DEBIAN, "full": full}
    marks = [getattr(pytest.mark, mark) for mark, applies in marks.items() if applies]
    return pytest.param(TESTED[name], *values, id="-".join(map(str, [name, *values])), marks=marks)


def on(usual, full=()):
    """Runs a test with each of these stacks as `stack`, and under --full with more."""
    cases = [case(name, full=name not in usual) for name in dict.fromkeys([*usual, *full])]
    return pytest.mark.parametrize("stack", cases)


def port_of(stack):
    return "open-mpi" if stack in [TESTED[name] for name in NATIVE] else "libfabric"


def job(stack, ranks, name, *args):
    """The command that runs one of our programs."""
    return mpiexec(stack, ranks, str(PROGRAMS / f"{name}.c"), list(map(str, args)))


def plain_job(stack, name, *args, ranks=2):
    """The same as a user would type it after `prepost mpi`."""
    return job(Stack(stack.mpi), ranks, name, *args)[1:]


def run(command, seconds=180, **variables):
    """Runs `command` with more variables. A launcher that hangs is asked to end its ranks."""
    return subprocess.run(
        ["timeout", "-k", "5", str(seconds), *map(str, command)],
        env=os.environ | {name: str(value) for name, value in variables.items()},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )


def succeed(command, seconds=180, **variables):
    result = run(command, seconds, **variables)
    assert result.returncode == 0, f"{result.stdout[-3000:]}\n{result.stderr[-3000:]}"
    return result


def counters(directory):
    """The counters of each endpoint that ran with PREPOST_STATS set to `directory`."""
    return [json.loads(file.read_text()) for file in directory.iterdir()]


def rails_used(endpoints):
    """The rails that carried anything to another endpoint."""
    return {
        name
        for endpoint in endpoints
        for name, rail in endpoint["rails"].items()
        if rail["bytes_sent"] and name != "self"
    }


def used(directory):
    """The ports and rails that a job used. An MPI may quietly use another transport, so each run
    must show in the engine's counters."""
    endpoints = counters(directory)
    return {endpoint["port"] for endpoint in endpoints} | rails_used(endpoints)
