"""Our MPI programs, on each MPI and port."""

import re
import socket

import pytest
from jobs import (
    ALL,
    FALLBACK,
    MPICHS,
    NATIVE,
    PROGRAMS,
    ROOT,
    UNUSED,
    case,
    counters,
    job,
    on,
    port_of,
    run,
    succeed,
    used,
)
from stacks import DEBIAN, build, mpiexec

# Each MPI meets both rails on the port that it gets by default, and each port meets a crowd.
SHAPES = {
    "ompi+prepost": [(2, "shm"), (8, "shm"), (4, "tcp:lo")],
    "ompi4+prepost": [(4, "shm"), (2, "tcp:lo")],
    "mpich+prepost": [(2, "shm"), (8, "shm"), (4, "tcp:lo")],
    "mvapich+prepost": [(4, "shm"), (2, "tcp:lo")],
    "ompi+libfabric": [(2, "shm")],
    "ompi4+libfabric": [(2, "tcp:lo")],
}
JOBS = [
    case(name, *shape, full=shape not in SHAPES[name])
    for name in ALL
    for shape in [(2, "shm"), (4, "shm"), (8, "shm"), (2, "tcp:lo"), (4, "tcp:lo")]
]
PROGRESS = [(how, "shm") for how in ["first", "first-short", "long", "window", "collective"]]
PROGRESS += [("short", "shm"), ("first", "tcp:lo")]
SMALL = {"PREPOST_BUDGET": "1MiB", "PREPOST_POOL_LIMIT": "1MiB"}


@pytest.mark.parametrize("name", ["messages", "collectives", "windows", "threads", "flow"])
@pytest.mark.parametrize(("stack", "ranks", "rail"), JOBS)
def test_program(stack, name, ranks, rail, tmp_path):
    budget = SMALL if name == "flow" else {}
    result = succeed(job(stack, ranks, name), PREPOST_RAILS=rail, PREPOST_STATS=tmp_path, **budget)
    assert "passed" in result.stdout.split()

    assert used(tmp_path) == {port_of(stack), rail}
    endpoints = counters(tmp_path)
    # Starting and ending MPI takes fewer than this.
    assert sum(min(e["messages_sent"], e["messages_received"]) > 20 for e in endpoints) == ranks
    if port_of(stack) == "open-mpi":
        assert sorted(endpoint["rank"] for endpoint in endpoints) == list(range(ranks))
    elif name == "windows" and stack.mpi != DEBIAN:
        for kind in ["puts", "gets", "atomics"]:
            assert sum(e["one_sided"][kind] > 0 for e in endpoints) >= ranks - 1, kind
    if name == "flow":
        assert "PREPOST_OVERDRAFT" in result.stderr


def progress(stack, how, rail, directory):
    """Runs a case of progress.c, which must have nothing to complain of."""
    command = job(stack, 2, "progress", how, directory)
    result = succeed(command, 60, PREPOST_RAILS=rail, PREPOST_STATS=directory / "stats")
    assert result.stdout == "passed\n"
    # Through libfabric, a job that sends nothing cannot be told from one on another transport.
    silent = how == "finalized-unreached" and port_of(stack) == "libfabric"
    assert [line for line in result.stderr.splitlines() if not (silent and UNUSED in line)] == []
    return directory / "stats"


@pytest.mark.parametrize(("how", "rail"), PROGRESS)
@on([*NATIVE, "mpich+prepost", "ompi+libfabric"], ALL)
def test_progress(stack, how, rail, tmp_path):
    assert used(progress(stack, how, rail, tmp_path)) == {port_of(stack), rail}


@pytest.mark.parametrize("how", ["finalized", "finalized-unreached"])
@on(NATIVE + MPICHS, FALLBACK)
def test_a_rank_that_has_finalized_is_no_error(stack, how, tmp_path):
    assert {end["rank"] for end in counters(progress(stack, how, "shm", tmp_path))} == {0, 1}


@on(["ompi+prepost", "ompi+libfabric"])
def test_a_waiting_thread_does_not_hold_up_another(stack, tmp_path):
    assert used(progress(stack, "threads", "shm", tmp_path)) == {port_of(stack), "shm"}


@pytest.mark.parametrize("rail", ["shm", "tcp:lo"])
@on([*NATIVE, "mpich+prepost"], ALL)
def test_a_rank_that_dies_is_named_in_one_line(stack, rail, tmp_path):
    # The shell outlives the rank, so that the launcher does not end the job first.
    program = str(build(PROGRAMS / "lost.c", stack.mpi))
    # The ranks write to a file: on an abort, Open MPI 5's launcher may put a NUL in its own output.
    said = tmp_path / "said"
    script = ["-c", '(exec "$0" >>"$1" 2>&1) || exec sleep 60', program, str(said)]
    run(mpiexec(stack, 2, "sh", script), 60, PREPOST_RAILS=rail)
    output = said.read_text()
    lines = [line for line in output.splitlines() if line.startswith("prepost: ")]
    speaker = rf"prepost: rank 0 \(pid \d+ on {re.escape(socket.gethostname())}\)"
    peer = "rank 1" if port_of(stack) == "open-mpi" else r"peer \d"
    assert len(lines) == 1 and re.match(rf"{speaker}: .*{peer}.* on {rail}: ", lines[0]), output
    assert "received" not in output.split()


@on(["ompi+prepost", "mpich+prepost"], ["ompi4+prepost", "ompi+libfabric"])
def test_messages_longer_than_32_bits_can_count(stack, tmp_path):
    assert "passed" in succeed(job(stack, 2, "huge"), PREPOST_STATS=tmp_path).stdout.split()
    assert used(tmp_path) == {port_of(stack), "shm"}


FLOODS = [
    case(name, figure, full=name not in usual)
    for figure, usual in [("flood_8", NATIVE + MPICHS), ("flood_1024", ["ompi+prepost", *FALLBACK])]
    for name in ALL
]


@pytest.mark.parametrize(("stack", "figure"), FLOODS)
def test_a_million_unexpected_messages_take_at_most_64_mib(stack, figure, tmp_path):
    command = mpiexec(stack, 2, str(ROOT / "benches/compare/mpi_pt2pt.c"), [figure])
    report = succeed(command, 600, PREPOST_STATS=tmp_path).stdout
    assert float(report.split(figure)[-1].split()[0]) <= 64
    assert max(endpoint["messages_received"] for endpoint in counters(tmp_path)) > 1_000_000


@on(["ompi+prepost", "mpich+prepost"], ALL)
def test_the_benchmarks_patterns_get_their_data(stack, tmp_path):
    figures = ["halo_4096", "strided_8", "strided_262144", "persistent_8192", "probe_8"]
    figures += ["alltoall_64", "allreduce_8", "bcast_65536", "counter_8", "heapcounter_8"]
    program = str(ROOT / "benches/compare/mpi_patterns.c")
    report = succeed(mpiexec(stack, 2, program, ["--round=0", *figures]), PREPOST_STATS=tmp_path)
    assert [line.split()[0] for line in report.stdout.splitlines()] == figures
    assert used(tmp_path) == {port_of(stack), "shm"}
