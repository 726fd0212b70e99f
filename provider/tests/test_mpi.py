"""Our MPI programs on each stack. An MPI may quietly use another transport, so each run must also
show in the engine's counters."""

import pytest
from jobs import HERE, STACKS, counters, rails_used, succeed
from stacks import DEBIAN, mpiexec

JOBS = [(2, "shm"), (4, "shm"), (8, "shm"), (4, "tcp:lo")]
SMALL = {"PREPOST_BUDGET": "1MiB", "PREPOST_POOL_LIMIT": "1MiB"}
PT2PT = HERE.parent.parent / "bench/mpi_pt2pt.c"


def job(stack, ranks, name):
    return mpiexec(stack, ranks, str(HERE / "mpi" / f"{name}.c"), [])


@pytest.mark.parametrize(("ranks", "rail"), JOBS)
@pytest.mark.parametrize("name", ["messages", "collectives", "windows", "threads", "flow"])
@pytest.mark.parametrize("stack", STACKS)
def test_program(stack, name, ranks, rail, tmp_path):
    budget = SMALL if name == "flow" else {}
    result = succeed(job(stack, ranks, name), PREPOST_RAILS=rail, PREPOST_STATS=tmp_path, **budget)
    assert "passed" in result.stdout.split()

    endpoints = counters(tmp_path)
    assert rails_used(endpoints) == {rail}
    # Starting and ending MPI takes fewer than this.
    assert sum(min(e["messages_sent"], e["messages_received"]) > 20 for e in endpoints) == ranks
    if name == "windows" and stack.mpi != DEBIAN:
        for kind in ["puts", "gets", "atomics"]:
            assert sum(e["one_sided"][kind] > 0 for e in endpoints) >= ranks - 1, kind
    if name == "flow":
        assert "PREPOST_OVERDRAFT" in result.stderr


@pytest.mark.parametrize("stack", STACKS)
def test_messages_longer_than_32_bits_can_count(stack, tmp_path):
    assert "passed" in succeed(job(stack, 2, "huge"), PREPOST_STATS=tmp_path).stdout.split()
    assert rails_used(counters(tmp_path)) == {"shm"}


@pytest.mark.parametrize("figure", ["flood_8", "flood_1024"])
@pytest.mark.parametrize("stack", STACKS)
def test_a_million_unexpected_messages_take_at_most_64_mib(stack, figure, tmp_path):
    report = succeed(mpiexec(stack, 2, str(PT2PT), [figure]), 600, PREPOST_STATS=tmp_path).stdout
    assert float(report.split(figure)[-1].split()[0]) <= 64
    assert max(endpoint["messages_received"] for endpoint in counters(tmp_path)) > 1_000_000
