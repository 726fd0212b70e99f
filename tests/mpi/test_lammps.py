"""A real application: LAMMPS as conda-forge builds it, on Open MPI 5."""

import re

import pytest
from jobs import case, counters, port_of, succeed, used
from stacks import STACKS, lammps

CASES = [case("ompi+prepost", ranks, "shm") for ranks in (2, 4)]
CASES += [case("ompi+prepost", 4, "tcp:lo", full=True), case("ompi+libfabric", 2, "shm", full=True)]


def numbers(stack, ranks, **variables):
    """Energies and pressure to the last bit. The motion is chaotic, so any wrong byte grows."""
    command = lammps(stack, ranks, cells=4, steps=200)
    log = succeed(command, OMPI_MCA_mpi_yield_when_idle=1, **variables).stdout
    rows = re.findall(r"^ +\d+(?: +\S*\d){5} *$", log, re.MULTILINE)
    assert len(rows) == 5 and f"on {ranks} procs" in log, log
    return rows


@pytest.mark.parametrize(("stack", "ranks", "rail"), CASES)
def test_it_gets_the_same_numbers_as_on_ucx(stack, ranks, rail, tmp_path):
    ours = numbers(stack, ranks, PREPOST_RAILS=rail, PREPOST_STATS=tmp_path)
    assert ours == numbers(STACKS["ompi-ucx"], ranks)
    assert used(tmp_path) == {port_of(stack), rail}
    assert sum(endpoint["messages_received"] > 2000 for endpoint in counters(tmp_path)) == ranks
