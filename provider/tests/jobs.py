"""What the tests share: running a command to its end, and reading the counters that it left."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from stacks import DEBIAN, TESTED

HERE = Path(__file__).resolve().parent
STACKS = [
    pytest.param(stack, id=name, marks=[] if stack.mpi == DEBIAN else [pytest.mark.conda])
    for name, stack in TESTED.items()
]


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
    """The counters of each endpoint that closed with PREPOST_STATS set to `directory`."""
    return [json.loads(file.read_text()) for file in directory.iterdir()]


def rails_used(endpoints):
    """The rails that carried anything to another endpoint."""
    return {
        name
        for endpoint in endpoints
        for name, rail in endpoint["rails"].items()
        if rail["bytes_sent"] and name != "self"
    }
