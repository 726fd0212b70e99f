"""`prepost why` and `prepost reg` on unmodified MPI jobs that have deadlocked."""

import json
import re
import subprocess
import time
from contextlib import contextmanager

import pytest
from jobs import HERE, STACKS, run, succeed
from stacks import RELEASE, mpiexec

PREPOST = RELEASE / "prepost"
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
}


@contextmanager
def deadlocked(stack, how):
    """The process id of the job's launcher, once `prepost why` has explained the deadlock."""
    command = mpiexec(stack, 2, str(HERE / "mpi/deadlock.c"), [how])
    limited = ["timeout", "-k", "5", "120", "env", "PREPOST_RAILS=shm", *command]
    with subprocess.Popen(limited, stdin=subprocess.DEVNULL) as job:
        try:
            deadline = time.monotonic() + 60
            while True:
                why = run([PREPOST, "why", job.pid])
                text = re.sub(r" \(pid \d+\)", "", why.stdout)
                if all(re.search(wanted, text) for wanted in EXPLANATIONS[how]):
                    break
                assert time.monotonic() < deadline, why.stdout + why.stderr
                time.sleep(0.2)
            yield job.pid
        finally:
            job.terminate()


@pytest.mark.parametrize("how", EXPLANATIONS)
@pytest.mark.parametrize("stack", STACKS)
def test_why_names_the_cause_and_the_ranks_still_answer_for_their_registers(stack, how):
    with deadlocked(stack, how) as launcher:
        ranks = json.loads(succeed([PREPOST, "why", "--json", launcher]).stdout)["processes"]
        assert sorted(rank["rank"] for rank in ranks) == [0, 1]
        read = [PREPOST, "reg", "read", "posted_receives", "--json", "--timeout", "1m"]
        answers = succeed([*read, *(rank["pid"] for rank in ranks)], PREPOST_RAILS="shm").stdout
        assert [json.loads(line)["value"] > 0 for line in answers.splitlines()] == [True, True]
