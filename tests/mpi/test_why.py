"""`prepost why`, `top` and `reg` on unmodified MPI jobs that have deadlocked."""

import json
import re
import subprocess
import time
from contextlib import contextmanager

import pytest
from jobs import ALL, NATIVE, PREPOST, case, job, port_of, run, succeed
from stacks import TESTED

CYCLE = r"cycle of waiting: rank \d waits for rank \d, which waits for rank \d\."
EXPLANATIONS = {
    "tags": [
        (
            "The tags differ: rank 1 waits for a message from rank 0 with tag 8, "
            r"and holds a message of 4 bytes from rank 0 with tag 7\."
        ),
        CYCLE,
    ],
    "ssend": [
        "Two synchronous sends face each other",
        "In rank 0, a synchronous send to rank 1 with tag 5 waits for a matching receive",
        CYCLE,
    ],
    "communicators": [
        (
            "The communicators differ: rank 1 waits for a message from rank 0 with tag 7, "
            r"and holds a message of 4 bytes from rank 0 with tag 7 on communicator \d+\."
        )
    ],
    "collective": [
        "a receive waits for a message from rank 1 with the tag of a collective operation\n",
        "a receive waits for a message from anyone with any tag\n",
        CYCLE,
    ],
    "window": ["from rank 1 with its part in a window's lock, fence or epoch\n", CYCLE],
}


@contextmanager
def deadlocked(stack, how):
    """The process id of the job's launcher, once `prepost why` has explained the deadlock."""
    command = job(stack, 2, "deadlock", how)
    limited = ["timeout", "-k", "5", "120", "env", "PREPOST_RAILS=shm", *command]
    with subprocess.Popen(limited, stdin=subprocess.DEVNULL) as launcher:
        try:
            deadline = time.monotonic() + 60
            while True:
                why = run([PREPOST, "why", launcher.pid])
                text = re.sub(r" \(pid \d+\)", "", why.stdout)
                if all(re.search(wanted, text) for wanted in EXPLANATIONS[how]):
                    break
                assert time.monotonic() < deadline, why.stdout + why.stderr
                time.sleep(0.2)
            yield launcher.pid
        finally:
            launcher.terminate()


# One of each way to lay out a tag.
LAYOUTS = ["ompi+prepost", "mpich+prepost", "ompi4+libfabric"]
CASES = [
    case(name, how, full=name not in LAYOUTS and how != "tags")
    for name in ALL
    for how in EXPLANATIONS
    if how != "window" or name in NATIVE
]


@pytest.mark.parametrize(("stack", "how"), CASES)
def test_why_names_the_cause_and_the_ranks_still_answer_for_their_registers(stack, how):
    with deadlocked(stack, how) as launcher:
        ranks = json.loads(succeed([PREPOST, "why", "--json", launcher]).stdout)["processes"]
        assert sorted(rank["rank"] for rank in ranks) == [0, 1]
        read = [PREPOST, "reg", "read", "posted_receives", "--json", "--timeout", "1m"]
        answers = succeed([*read, *(rank["pid"] for rank in ranks)], PREPOST_RAILS="shm").stdout
        # Over libfabric, an MPI waits for a synchronous send by a receive of its own.
        receives = how != "ssend" or port_of(stack) == "libfabric"
        assert [json.loads(line)["value"] > 0 for line in answers.splitlines()] == [receives] * 2
        if port_of(stack) == "open-mpi":
            view = succeed([PREPOST, "top", "--json", "--interval", "50ms", launcher]).stdout
            assert sorted(row["rank"] for row in json.loads(view)["endpoints"]) == [0, 1]


@pytest.mark.conda
@pytest.mark.parametrize("how", ["receive-from-finalized", "probe-for-finalized"])
def test_a_rank_that_waits_for_one_that_has_finalized_says_so(how):
    command = job(TESTED["mpich+prepost"], 2, "deadlock", how)
    limited = ["timeout", "-k", "5", "120", "env", "PREPOST_TIMEOUT=1s", *command]
    with subprocess.Popen(limited, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE) as launcher:
        line = launcher.stderr.readline().decode()
        launcher.terminate()
    assert re.match(r"prepost: rank 0 .* still waits for .*: it closed its endpoint", line)
