"""What only our own point-to-point component for Open MPI does, and what it assumes of that MPI."""

import pytest
from jobs import NATIVE, PROGRAMS, ROOT, case, counters, job, on, succeed, used
from stacks import DEBIAN, mpiexec, prefix

RAILS = [case(name, rail) for name in NATIVE for rail in ["shm", "tcp:lo"]]


@pytest.mark.parametrize(("stack", "rail"), RAILS)
def test_the_corners_of_requests_and_datatypes(stack, rail, tmp_path):
    result = succeed(job(stack, 2, "requests"), PREPOST_RAILS=rail, PREPOST_STATS=tmp_path)
    assert "passed" in result.stdout.split()
    assert used(tmp_path) == {"open-mpi", rail}


@on(NATIVE)
def test_threads_contend_for_requests(stack, tmp_path):
    command = mpiexec(stack, 2, str(PROGRAMS / "contention.c"), [], bind=False)
    assert "passed" in succeed(command, PREPOST_STATS=tmp_path).stdout.split()
    assert used(tmp_path) == {"open-mpi", "shm"}


@on(NATIVE)
def test_collectives_that_run_on_callbacks(stack, tmp_path):
    """Open MPI's `adapt` starts and frees requests from the completions of others."""
    command = job(stack, 4, "collectives")
    result = succeed(command, PREPOST_STATS=tmp_path, OMPI_MCA_coll_adapt_priority=100)
    assert "passed" in result.stdout.split()
    assert used(tmp_path) == {"open-mpi", "shm"}


@on(NATIVE)
def test_a_spawned_job_is_reached(stack, tmp_path):
    command = mpiexec(stack, 2, str(PROGRAMS / "spawn.c"), [], bind=False)
    assert "passed" in succeed(command, PREPOST_STATS=tmp_path).stdout.split()
    assert used(tmp_path) == {"open-mpi", "shm"}
    assert [endpoint["messages_received"] > 0 for endpoint in counters(tmp_path)] == [True] * 4


@on(["ompi+prepost"])
def test_one_session_follows_another(stack, tmp_path):
    assert "passed" in succeed(job(stack, 2, "sessions"), PREPOST_STATS=tmp_path).stdout.split()
    assert used(tmp_path) == {"open-mpi", "shm"}


@on(NATIVE)
def test_the_layouts_and_datatypes_are_those_of_the_mpi(stack):
    """The crate's own tests, of which some need an MPI."""
    is_debian = stack.mpi == DEBIAN
    cargo = ["cargo", "test", "--manifest-path", ROOT / "ports/open-mpi/Cargo.toml"]
    report = succeed(
        [*cargo, "--", "--include-ignored", "--skip", "conda_forge" if is_debian else "debian"],
        900,
        LIBMPI="libmpi.so.40" if is_debian else prefix(stack.mpi) / "lib/libmpi.so.40",
        OMPI_MCA_pml="ob1",
        OMPI_MCA_btl="self",
        # Without this, a process that no launcher started starts a daemon that listens.
        OMPI_MCA_ess_singleton_isolated=1,
    ).stdout
    assert "5 passed" in report
