"""Measures figures on several stacks in turn, at one distance between the cores.

The two cores of a virtual machine move: a cache line crosses in 80 ns at one moment and in 350 ns
at the next. So every launch is bracketed by a cache-line probe, and only launches made at the same
distance are compared.
"""

import argparse
import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from statistics import median
from typing import Any

import bare_apis
from bare_apis import UCX_PERFTEST, C
from stacks import BUILT, FLOORS, OURS, SHM_PEERS, STACKS, TCP_PEERS, build, lammps, mpiexec

HERE = Path(__file__).resolve().parent
PROBE_TOLERANCE = 1.3
# How far behind the best peer still counts as level with it.
LEVEL = 1.1
TRIES_FOR_EACH_SAMPLE = 5

THROUGHPUTS = ["rate", "bandwidth", "cold", "duplex", "mixed"]
SWEPT = ["latency", "rate"]
PATTERNS = ["halo", "alltoall", "allreduce", "strided", "persistent", "probe", "bcast"]
PATTERNS += ["counter", "heapcounter", "lammps"]
OPEN_SENDS = ["sender", "receiver"]
MEMORY = ["flood", *OPEN_SENDS]
TESTS = ["latency", "match", *MEMORY, "touch", *THROUGHPUTS, *PATTERNS]


@dataclass(frozen=True)
class Figure:
    test: str
    size: int
    ranks: int = 2

    @staticmethod
    def parse(text: str) -> "Figure":
        found = re.fullmatch(r"([a-z]+)_(\d+)(?:@(\d+))?", text)
        if not found or found[1] not in (PATTERNS if found[3] else TESTS):
            sys.exit(f"There is no figure {text!r}; see --help.")
        return Figure(found[1], int(found[2]), int(found[3] or 2))

    def __str__(self) -> str:
        return self.argument + (f"@{self.ranks}" if self.ranks != 2 else "")

    @property
    def argument(self) -> str:
        return f"{self.test}_{self.size}"

    def runs_on(self, stack: str) -> bool:
        if stack in (C, UCX_PERFTEST):
            return self.test in bare_apis.TESTS
        if stack == "native":
            return self.test not in PATTERNS + OPEN_SENDS
        return self.test != "lammps" or STACKS[stack].mpi == "ompi"

    @property
    def program(self) -> str:
        if self.test == "lammps":
            return "lmp"
        return str(HERE / ("mpi_patterns.c" if self.test in PATTERNS else "mpi_pt2pt.c"))


@dataclass(frozen=True)
class Result:
    """Each stack's median for one figure."""

    figure: Figure
    cache_line_ns: float
    steady: bool
    values: dict[str, float]

    @property
    def best_peer(self) -> str:
        pick = max if self.figure.test in THROUGHPUTS else min
        return pick((s for s in self.values if not is_ours(s)), key=self.values.__getitem__)

    @property
    def ratios(self) -> dict[str, float]:
        best = max(self.values[self.best_peer], sys.float_info.epsilon)
        return {stack: value / best for stack, value in self.values.items() if is_ours(stack)}

    def losses(self) -> list[str]:
        """A line for each of our stacks that is not level with the best peer."""
        return [
            f"{self.figure}: {stack} is at {ratio:.2f}x {self.best_peer}"
            for stack, ratio in self.ratios.items()
            if (ratio < 1 / LEVEL if self.figure.test in THROUGHPUTS else ratio > LEVEL)
        ]

    def json(self) -> str:
        ratios = {stack: round(ratio, 2) for stack, ratio in self.ratios.items()}
        derived = {"figure": str(self.figure), "best_peer": self.best_peer, "ratios": ratios}
        return json.dumps(vars(self) | derived)


@dataclass(frozen=True)
class Launch:
    probes: tuple[float, float]
    values: list[float]

    def is_at(self, line_ns: float) -> bool:
        return all(same_distance(probe, line_ns) for probe in self.probes)


def same_distance(one_ns: float, other_ns: float) -> bool:
    return 1 / PROBE_TOLERANCE < one_ns / other_ns < PROBE_TOLERANCE


def is_ours(stack: str) -> bool:
    return stack not in [*SHM_PEERS, *TCP_PEERS, UCX_PERFTEST]


def output(command: list[str]) -> str:
    limited = ["timeout", "-k", "2", "120", *command]
    done = subprocess.run(
        limited, check=False, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(f"{done.stderr}\n{' '.join(command)}\nexited with {done.returncode}")
    return done.stdout


def cache_line_ns() -> float:
    return float(output([str(build(HERE / "limits.c")), "line"]).split()[1])


def perf(test: str, sizes: list[int], round_ms: float) -> list[dict[str, Any]]:
    options = ["--size", ",".join(map(str, sizes)), "--round", f"{round_ms * 1000:.0f}us", "--json"]
    report = output([str(BUILT / "prepost"), "perf", test, *options])
    return [json.loads(line) for line in report.splitlines()]


def launch(stack: str, batch: list[Figure], round_ms: float) -> list[float]:
    if stack == "native":
        return [
            line["value"]
            for test, figures in groupby(batch, lambda figure: figure.test)
            for line in perf(test, [figure.size for figure in figures], round_ms)
        ]
    if stack == UCX_PERFTEST:
        return [bare_apis.ucx_perftest(figure.test, figure.size) for figure in batch]
    # Open MPI decides this from the host's cores, not from the two that we leave it.
    crowded = ["env", "OMPI_MCA_mpi_yield_when_idle=1"] * (batch[0].ranks > 2)
    if batch[0].test == "lammps":
        logs = [output(crowded + lammps(STACKS[stack], f.ranks, f.size, 1000)) for f in batch]
        return [float(re.findall(r"Loop time of (\S+)", log)[-1]) * 1000 for log in logs]
    arguments = [f"--round={round_ms / 1000}", *(figure.argument for figure in batch)]
    if stack == C:
        command = bare_apis.c_command(arguments)
    else:
        command = mpiexec(STACKS[stack], batch[0].ranks, batch[0].program, arguments)
    return [
        float(v) for v in re.findall(r"^[a-z]+_\d+ (\S+) ", output(crowded + command), re.MULTILINE)
    ]


def measure_batch(
    stacks: list[str], batch: list[Figure], samples: int, round_ms: float
) -> list[Result]:
    """Launches each stack until all have enough runs at one distance, or the tries are spent."""
    made: dict[str, list[Launch]] = {stack: [] for stack in stacks}

    def at(line_ns: float) -> dict[str, list[Launch]]:
        return {stack: [run for run in made[stack] if run.is_at(line_ns)] for stack in stacks}

    # Short rounds are over before a new connection has reached its steady state.
    warm_up = [Figure(batch[0].test, 8)] * 3 * (round_ms < 10 and batch[0].test in SWEPT)
    wanted = stacks
    after = cache_line_ns()
    for _ in range(TRIES_FOR_EACH_SAMPLE * samples):
        for stack in wanted:
            values = launch(stack, warm_up + batch, round_ms)[len(warm_up) :]
            before, after = after, cache_line_ns()
            made[stack].append(Launch((before, after), values))
        line_ns = max(
            (run.probes[0] for runs in made.values() for run in runs),
            key=lambda ns: sum(min(len(runs), samples) for runs in at(ns).values()),
        )
        wanted = [stack for stack, runs in at(line_ns).items() if len(runs) < samples]
        if not wanted:
            break
    kept = {stack: runs or made[stack] for stack, runs in at(line_ns).items()}
    return [
        Result(figure, line_ns, not wanted, {s: median(r.values[i] for r in kept[s]) for s in kept})
        for i, figure in enumerate(batch)
    ]


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def parse_options(
    parser: argparse.ArgumentParser, batch: int, round_ms: float
) -> argparse.Namespace:
    """Adds the options that `measure` reads, and confines all that follows to the rail and CPUs."""
    ours, peers = ["native", C, *OURS, *FLOORS], [*SHM_PEERS, *TCP_PEERS, UCX_PERFTEST]
    parser.add_argument("--rail", choices=["shm", "tcp"], default="shm")
    parser.add_argument("--ours", nargs="*", choices=ours, default=["native", "ompi+prepost"])
    parser.add_argument("--peers", nargs="+", choices=peers, help="default: all the MPIs")
    parser.add_argument("--samples", type=positive, default=3, help="steady runs for each stack")
    parser.add_argument("--batch", type=positive, default=batch, help="figures for each launch")
    parser.add_argument("--round", type=float, default=round_ms, help="least milliseconds a round")
    parser.add_argument("--json", action="store_true", help="one object a line, for each figure")
    args = parser.parse_intermixed_args()
    args.peers = args.peers or list(SHM_PEERS if args.rail == "shm" else TCP_PEERS)
    os.environ["PREPOST_RAILS"] = {"shm": "shm", "tcp": "tcp:lo"}[args.rail]
    os.sched_setaffinity(0, {0, 1})
    return args


def measure(figures: list[Figure], args: argparse.Namespace) -> Iterator[Result]:
    # A figure that reads the peak of memory use shares a launch with nothing.
    def kind(figure: Figure) -> object:
        able = [figure.runs_on(stack) for stack in args.peers + args.ours]
        return figure if figure.test in MEMORY else (figure.program, figure.ranks, able)

    for _, group in groupby(figures, kind):
        alike = list(group)
        stacks = [stack for stack in args.peers + args.ours if alike[0].runs_on(stack)]
        if all(map(is_ours, stacks)):
            sys.exit(f"{alike[0]} runs on none of those peers.")
        for first in range(0, len(alike), args.batch):
            yield from measure_batch(
                stacks, alike[first : first + args.batch], args.samples, args.round
            )


def summarise(title: str, lines: list[str]) -> None:
    print(f"\n{title}:" + "".join(f"\n  {line}" for line in lines or ["none"]), file=sys.stderr)
