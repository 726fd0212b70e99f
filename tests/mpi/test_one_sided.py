"""Our one-sided component for Open MPI."""

import re

import pytest
from jobs import NATIVE, PROGRAMS, case, counters, job, run, succeed, used
from stacks import build, mpiexec

FIVE, FOUR = NATIVE

# How ranks reach each other's windows, as a shell sets it in each rank.
WAYS = {
    "near": "PREPOST_RAILS=shm",
    "far": "PREPOST_RAILS=tcp:lo",
    # Locks are in shared memory, and data goes through the engine.
    "no-copies": "PREPOST_RAILS=shm PREPOST_SINGLE_COPY=off",
    # The last of four stands for another host.
    "mixed": "PREPOST_RAILS=tcp:lo$([ $OMPI_COMM_WORLD_RANK = 3 ] || echo ,shm)",
}


def cases(usual):
    """Each of these, and under --full the same with the other release."""
    return [
        case(name, *values, full=name != chosen) for chosen, *values in usual for name in NATIVE
    ]


def job_by(way, stack, ranks, name, *args, ending=""):
    program = build(PROGRAMS / f"{name}.c", stack.mpi)
    return mpiexec(stack, ranks, "sh", ["-c", f'{WAYS[way]} "$0" "$@" {ending}', program, *args])


@pytest.mark.parametrize(
    ("stack", "way", "ranks", "program"),
    cases(
        [
            (FIVE, "near", 2, "rma_data"),
            (FOUR, "far", 2, "rma_data"),
            (FOUR, "near", 6, "rma_sync"),
            (FIVE, "mixed", 4, "rma_sync"),
            (FIVE, "no-copies", 2, "rma_sync"),
            (FOUR, "near", 2, "rma_sync threads"),
            (FIVE, "far", 2, "rma_sync threads"),
            (FIVE, "near", 2, "rma_progress blocked many flood left"),
            (FOUR, "far", 2, "rma_progress blocked many flood left"),
        ]
    ),
)
def test_windows(stack, way, ranks, program, tmp_path):
    result = succeed(job_by(way, stack, ranks, *program.split()), PREPOST_STATS=tmp_path)
    assert "passed" in result.stdout.split()
    assert "open-mpi" in used(tmp_path)
    atomics = sum(endpoint["one_sided"]["atomics"] for endpoint in counters(tmp_path))
    assert (atomics == 0) == (way == "near")


@pytest.mark.parametrize("stack", cases([(FIVE,)]))
def test_a_target_that_computes_is_not_waited_for(stack):
    result = succeed(job(stack, 2, "rma_progress", "computing"), PREPOST_RAILS="shm")
    assert (result.stdout, result.stderr) == ("passed\n", "")


@pytest.mark.parametrize(
    ("stack", "way", "call"),
    cases(
        [
            (FIVE, "near", "lock"),
            (FOUR, "near", "get"),
            (FOUR, "near", "test"),
            (FIVE, "far", "fence"),
            (FOUR, "far", "shared"),
            (FIVE, "far", "get"),
        ]
    ),
)
def test_a_rank_that_dies_ends_a_wait_and_is_named(stack, way, call):
    # The shell outlives the rank, so that the launcher does not end the job first.
    command = job_by(way, stack, 2, "rma_progress", "lost", call, ending="2>&1 || exec sleep 60")
    output = run(command, 60).stdout.replace("\0", "")
    lines = [line for line in output.splitlines() if line.startswith("prepost: ")]
    assert len(lines) == 1 and re.match(r"prepost: rank 0 .*: .*rank 1\b", lines[0]), output
    assert "failed" in output.splitlines()
