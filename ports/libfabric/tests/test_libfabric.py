"""The provider without an MPI: our own programs and libfabric's tools, on two major versions."""

import re
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from jobs import counters, rails_used, run, succeed
from stacks import BUILT, build, prefix

HERE = Path(__file__).resolve().parent
PROGRAMS = sorted(source.stem for source in (HERE / "fabric").glob("*.c"))


def program(name):
    return build(HERE / "fabric" / f"{name}.c", options=["-lfabric"])


@pytest.fixture(autouse=True)
def installed(monkeypatch):
    monkeypatch.setenv("FI_PROVIDER_PATH", str(BUILT))


@pytest.fixture(params=["1", pytest.param("2", marks=pytest.mark.conda)], ids="libfabric{}".format)
def libfabric(request, monkeypatch):
    """Makes Debian's tools, and our programs, load this major version of the library."""
    if request.param == "2":
        monkeypatch.setenv("LD_LIBRARY_PATH", str(prefix("mpich") / "lib"))
        assert "libfabric: 2." in succeed(["fi_info", "--version"]).stdout


@pytest.mark.parametrize("rail", ["shm", "tcp:lo"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_direct_program(name, rail, libfabric, tmp_path):
    result = succeed([program(name)], PREPOST_RAILS=rail, PREPOST_STATS=tmp_path)
    assert result.stdout.endswith("passed\n")
    assert rails_used(counters(tmp_path)) == {rail}


@pytest.mark.parametrize("name", PROGRAMS)
def test_valgrind_finds_no_bad_access_or_leak(name):
    valgrind = ["valgrind", "-q", "--error-exitcode=9", "--leak-check=full", "--fair-sched=yes"]
    valgrind += ["--show-leak-kinds=definite", "--errors-for-leak-kinds=definite"]
    valgrind += [f"--suppressions={HERE / 'valgrind.supp'}"]
    assert succeed([*valgrind, program(name)], FI_PROVIDER="prepost").stdout.endswith("passed\n")


def test_fi_info_lists_the_provider(libfabric):
    listing = succeed(["fi_info", "-p", "prepost", "-v"]).stdout
    assert "prov_name: prepost" in listing
    assert "FI_EP_RDM" in listing


def test_a_job_that_did_not_ask_for_the_provider_is_not_offered_it(libfabric):
    assert "prepost" in succeed(["fi_info", "--list"]).stdout
    assert "prepost" not in succeed(["fi_info"]).stdout
    assert "prepost" not in succeed(["fi_info"], FI_PROVIDER="^udp").stdout


def listens(port):
    tables = Path("/proc/net").glob("tcp*")
    rows = [line.split() for table in tables for line in table.read_text().splitlines()]
    return any(row[1].endswith(f":{port:04X}") and row[3] == "0A" for row in rows)


@pytest.mark.parametrize("mode", ["msg", "tagged"])
def test_fi_pingpong_checks_its_data(mode, libfabric, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as reserved:
        port = reserved.getsockname()[1]
    command = ["fi_pingpong", "-p", "prepost", "-e", "rdm", "-m", mode, "-c", "-I", "20"]
    with ThreadPoolExecutor() as pool:
        server = pool.submit(succeed, [*command, "-B", port], PREPOST_STATS=tmp_path)
        while not listens(port) and not server.done():
            time.sleep(0.01)
        assert not server.done(), server.result()
        succeed([*command, "-P", port, "127.0.0.1"], PREPOST_STATS=tmp_path)
        server.result()
    assert [end["messages_received"] > 100 for end in counters(tmp_path)] == [True, True]


@pytest.mark.parametrize(("level", "start"), [(None, "prepost: "), ("warn", "libfabric:")])
def test_an_error_is_explained_in_libfabrics_log_or_else_on_stderr(level, start):
    errors = run([program("control")], **({"FI_LOG_LEVEL": level} if level else {})).stderr
    lines = [line for line in errors.splitlines() if 'PREPOST_BUDGET is "plenty"' in line]
    assert [line.startswith(start) for line in lines] == [True], errors


def test_a_lost_peer_takes_one_line_that_says_who_speaks():
    errors = succeed([program("waiting")], PMI_RANK=3).stderr
    speaker = rf"prepost: rank 3 \(pid \d+ on {re.escape(socket.gethostname())}\)"
    assert re.fullmatch(rf"{speaker}: peer 2 on shm: .*\n", errors)


def test_the_library_exports_only_its_entry_point():
    listing = ["nm", "--dynamic", "--defined-only", BUILT / "libprepost_fi.so"]
    symbols = subprocess.check_output(listing, text=True).splitlines()
    assert [symbol.split()[-1] for symbol in symbols] == ["fi_prov_ini"]
