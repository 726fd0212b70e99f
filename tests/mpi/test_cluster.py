"""Jobs on four hosts with two ranks each. Network namespaces stand for the hosts."""

import json
import subprocess
from pathlib import Path

import pytest
from hangs import program, running, settled
from jobs import ALL, NATIVE, PREPOST, PROGRAMS, counters, on, port_of, rails_used, run, succeed
from stacks import DEBIAN, build, prefix

CLUSTER = Path(__file__).with_name("cluster")
HOSTS = ",".join(f"node{n}:2" for n in range(1, 5))


def on_the_cluster(mpi, directory, wrapper, *program):
    """The command that starts `program` on every host, with the launcher of `mpi`."""
    agent = directory / "ssh"
    agent.write_text(f'#!/bin/sh\nexec "{CLUSTER}" ssh "$@"\n')
    agent.chmod(0o755)
    if mpi in ("mpich", "mvapich"):
        launcher = [prefix(mpi) / "bin/mpiexec", "-launcher", "ssh", "-launcher-exec", agent]
        launcher += ["-hosts", HOSTS]
    else:
        ssh = ["--mca", "plm_rsh_agent"] if mpi == DEBIAN else ["--prtemca", "plm_ssh_agent"]
        launcher = ["orterun" if mpi == DEBIAN else prefix(mpi) / "bin/mpiexec", *ssh, agent]
        launcher += ["--allow-run-as-root", "--bind-to", "none", "--host", HOSTS]
        launcher += ["--mca", "mpi_yield_when_idle", "1"]
    namespaces = ["unshare", "--map-root-user", "--net", "--uts", "--mount", CLUSTER]
    variables = ["env", "-u", "PREPOST_RAILS", f"HOME={directory}"]
    return [*variables, *namespaces, *wrapper, *launcher, "-n", 8, *program]


@pytest.mark.parametrize("name", ["collectives", "windows"])
@on([*NATIVE, "mpich+prepost", "ompi+libfabric"], ALL)
def test_a_job_uses_shared_memory_within_a_host_and_tcp_between(stack, name, tmp_path):
    built = build(PROGRAMS / f"{name}.c", stack.mpi)
    command = on_the_cluster(stack.mpi, tmp_path, stack.wrapper, built)
    assert "passed" in succeed(command, 300, PREPOST_STATS=tmp_path / "stats").stdout.split()
    endpoints = counters(tmp_path / "stats")
    assert {endpoint["port"] for endpoint in endpoints} == {port_of(stack)}
    for host in range(1, 5):
        theirs = [endpoint for endpoint in endpoints if endpoint["host"] == f"node{host}"]
        assert len({endpoint["pid"] for endpoint in theirs}) == 2
        assert rails_used(theirs) == {"shm", "tcp"}


SKIPPED = "rank 3 has not entered the MPI_Allreduce"


@on([*NATIVE, "mpich+prepost"])
def test_why_explains_the_whole_job_from_its_files_alone(stack, tmp_path):
    command = on_the_cluster(
        stack.mpi, tmp_path, stack.wrapper, program(stack), "skipped_allreduce"
    )
    # A launcher that is asked to end may hang instead. This namespace takes all with it.
    at = command.index("unshare") + 1
    command[at:at] = ["--pid", "--fork", "--kill-child", "--mount-proc"]
    command = ["env", f"PREPOST_STATS={tmp_path}/stats", *command]
    with running(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as launcher:
        report = settled(launcher, "--job", tmp_path / "stats")
    [cause] = report["causes"]
    assert "ranks 0-7 of 8 cannot go on" in report["verdict"]
    assert cause["text"].startswith(SKIPPED)
    assert (cause["ranks"], report["processes"]) == ([3], [])


@on(NATIVE)
def test_a_deadlock_across_hosts_ends_the_job_on_request(stack, tmp_path):
    wrapper = [PREPOST, "mpi", "--on-deadlock", "abort", "--"]
    result = run(on_the_cluster(stack.mpi, tmp_path, wrapper, program(stack), "skipped_allreduce"))
    assert f"ranks 0-7 of 8 cannot go on.\nCause: {SKIPPED}" in result.stderr
    assert result.returncode == 124


def check(mpi, directory, damage=""):
    """The exit status and the report of `prepost check`."""
    result = run(on_the_cluster(mpi, directory, [], PREPOST, "check", "--json"), BEFORE=damage)
    assert result.stdout.startswith("{"), result.stderr
    return result.returncode, json.JSONDecoder().raw_decode(result.stdout)[0]


def pairs(report, having):
    return {" ".join(sorted(pair["hosts"])): pair for pair in report["pairs"] if pair.get(having)}


@on([*NATIVE, "mpich+prepost"])
def test_check_measures_every_pair_under_any_launcher(stack, tmp_path):
    status, report = check(stack.mpi, tmp_path)
    rails = {hosts: pair["rails"] for hosts, pair in pairs(report, "latency_us").items()}
    nodes = range(1, 5)
    assert status == 0
    assert rails == {
        f"node{a} node{b}": ["shm" if a == b else "tcp"] for a in nodes for b in nodes if a <= b
    }
    assert list(tmp_path.glob(".cache/prepost/check-*")) == []


def test_check_names_a_pair_that_cannot_connect(tmp_path):
    damage = "on node2 ip route add unreachable 192.0.2.3"
    status, report = check(DEBIAN, tmp_path, damage)
    assert status == 1
    assert list(pairs(report, "failure")) == ["node2 node3"]
    assert "192.0.2." in pairs(report, "failure")["node2 node3"]["failure"]
    assert len(pairs(report, "latency_us")) == 9


def test_check_names_the_ranks_that_the_first_cannot_reach(tmp_path):
    # The launcher's own connections use other ports.
    damage = """on node3 nft 'table inet wall { chain out { type filter hook output priority 0;
        tcp sport 20000-20009 drop; tcp dport 20000-20009 drop; }; }'
    export PREPOST_TCP_PORTS=20000-20009 PREPOST_TIMEOUT=2s
    export OMPI_MCA_mca_base_env_list='PREPOST_TCP_PORTS;PREPOST_TIMEOUT'"""
    status, report = check(DEBIAN, tmp_path, damage)
    assert status == 1
    assert [(it["rank"], it["addresses"]) for it in report["absent"]] == [
        (rank, ["192.0.2.3"]) for rank in (4, 5)
    ]
    assert len(pairs(report, "latency_us")) == 6
