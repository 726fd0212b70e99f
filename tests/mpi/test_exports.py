"""`prepost mpi` gives its variables to all of Open MPI's ranks, beside those that the user passes.

The "other host" is this one, in a network namespace, behind an ssh that drops the environment."""

import subprocess
from contextlib import suppress

import pytest
from jobs import NATIVE, PREPOST, PROGRAMS, on, succeed, used
from stacks import DEBIAN, build, prefix

NETWORK = """ip link set lo up; ip link add type veth; ip address add 192.0.2.1/24 dev veth0
ip link set veth0 up; ip link set veth1 up; exec "$@" """
SSH = '#!/bin/sh\nshift\nexec env -i PATH="$PATH" HOME="$HOME" sh -c "$*"\n'
SHOW = '#!/bin/sh\necho "$FI_PROVIDER|$PREPOST_BUDGET|$FI_ODD|$MINE"\n'
TWO = "-n 1 ./show : -n 1 ./show"
# The launcher's arguments, its variables, and the files beside it.
WAYS = {
    "-x": ("-x MINE -n 1 ./show : -x MINE -n 1 ./show", {}, {}),
    "list variable": (TWO, {"OMPI_MCA_mca_base_env_list": "MINE"}, {}),
    "list option": ("--mca mca_base_env_list MINE -n 2 ./show", {}, {}),
    "tune file": ("--tune tune -n 2 ./show", {}, {"tune": "-x MINE=yes\n"}),
    "application file": ("--app app", {}, {"app": "-H 127.0.0.2:2 -x MINE -n 1 ./show\n" * 2}),
}
IN_4_ONLY = {
    "list in a file": (TWO, {}, {".openmpi/mca-params.conf": "mca_base_env_list = MINE\n"}),
    "delimiter": (
        f"--mca mca_base_env_list_delimiter + --mca mca_base_env_list MINE+A=b {TWO}",
        {},
        {},
    ),
}
CASES = [pytest.param(4, way, id=f"4 {name}") for name, way in (WAYS | IN_4_ONLY).items()]
CASES += [
    pytest.param(5, way, id=f"5 {name}", marks=pytest.mark.conda) for name, way in WAYS.items()
]


def on_another_host(major, options, arguments, files, directory, **variables):
    """The command for a job that starts in `directory` with `files` there and with `options` for us."""
    for name, text in (files | {"agent": SSH, "hosts": "127.0.0.2 slots=2\n"}).items():
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_text(text)
        (directory / name).chmod(0o755)
    launcher = "orterun" if major == 4 else prefix("ompi") / "bin/mpiexec"
    command = ["env", "-C", directory, "unshare", "--map-root-user", "--net", "sh", "-ec", NETWORK]
    command += ["sh", PREPOST, "mpi", *options, launcher, "--allow-run-as-root", *arguments]
    agent, hosts = directory / "agent", directory / "hosts"
    cluster = {"OMPI_MCA_plm_rsh_agent": agent, "OMPI_MCA_orte_default_hostfile": hosts}
    if major == 5:
        cluster = {"PRTE_MCA_plm_ssh_agent": agent, "PRTE_MCA_prte_default_hostfile": hosts}
    settings = [f"{name}={value}" for name, value in (cluster | variables).items()]
    return ["env", f"HOME={directory}", *settings, *command]


@pytest.mark.parametrize(("major", "way"), CASES)
def test_ranks_on_another_host_get_our_variables_and_the_users(major, way, tmp_path):
    arguments, variables, files = way
    variables = variables | {"PREPOST_BUDGET": "8MiB", "FI_ODD": "a=b c", "MINE": "yes"}
    port, files = ["--port", "libfabric"], files | {"show": SHOW}
    command = on_another_host(major, port, arguments.split(), files, tmp_path, **variables)
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
    with subprocess.Popen(["timeout", "-k", "5", "120", *command], text=True, **pipes) as job:
        shown = [job.stdout.readline() for _ in range(2)]
        # Open MPI 5's launcher can miss the end of remote ranks that are so brief.
        with suppress(subprocess.TimeoutExpired):
            job.wait(5)
        job.terminate()
    assert shown == ["prepost|8MiB|a=b c|yes\n"] * 2


@on(NATIVE)
def test_ranks_on_another_host_load_the_components(stack, tmp_path):
    program = build(PROGRAMS / "windows.c", stack.mpi)
    arguments = ["--bind-to", "none", "-n", 1, program, ":", "-n", 1, program]
    variables = {"PREPOST_RAILS": "tcp:lo", "PREPOST_STATS": tmp_path / "stats"}
    major = 4 if stack.mpi == DEBIAN else 5
    command = on_another_host(major, [], arguments, {}, tmp_path, **variables)
    assert "passed" in succeed(command).stdout.split()
    assert used(tmp_path / "stats") == {"open-mpi", "tcp:lo"}
