"""The message stacks under comparison: how each is installed, built against and started."""

import hashlib
import os
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "prepost-peers"
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", Path(__file__).parents[2] / "target")).resolve()
# Where the command and the ports are. BUILD=debug is for quick checks.
BUILT = TARGET / os.environ.get("BUILD", "release")
# Debian's Open MPI, which apt installs. The others come from conda-forge.
DEBIAN = "ompi4"
# GCC takes MPICH's MPI_STATUSES_IGNORE for an array that is too short.
WARNINGS = ["-Wall", "-Wextra", "-Werror", "-Wno-stringop-overflow"]
PACKAGES = {
    "mpich": ["mpich=5.0.2", "libfabric", "ucx", "mpi4py", "python=3.12", "numpy"],
    "ompi": ["openmpi=5.0.11", "libfabric", "ucx"],
    "mvapich": ["mvapich=4.1"],
    "lammps": ["openmpi=5.0.11", "libfabric", "ucx", "lammps=2025.07.22=cpu_*_mpi_openmpi_*"],
}


@dataclass(frozen=True)
class Stack:
    mpi: str
    env: dict[str, str] = field(default_factory=dict)
    preload: Path | None = None
    # The words that go before the launcher.
    wrapper: tuple[str, ...] = ()


def mca(**settings: str) -> dict[str, str]:
    return {f"OMPI_MCA_{name}": value for name, value in settings.items()}


# MPICH and MVAPICH keep on-host traffic to themselves unless NOLOCAL is set.
CH4_OFI = {"MPIR_CVAR_CH4_NETMOD": "ofi", "MPIR_CVAR_NOLOCAL": "1"}
CH4_UCX = {"MPIR_CVAR_CH4_NETMOD": "ucx", "MPIR_CVAR_NOLOCAL": "1"}
OMPI_UCX = mca(pml="ucx", opal_common_ucx_tls="any", opal_common_ucx_devices="any")
OMPI_OFI = mca(pml="cm", mtl="ofi", btl="self", opal_common_ofi_provider_include="prepost")
UCX_SHM = {"UCX_TLS": "sm,self"}
UCX_TCP = {"UCX_TLS": "tcp,self", "UCX_NET_DEVICES": "lo"}
PROVIDER = {"FI_PROVIDER": "prepost", "FI_PROVIDER_PATH": str(BUILT)}
AS_A_USER = (str(BUILT / "prepost"), "mpi", "--")
ON_LIBFABRIC = (str(BUILT / "prepost"), "mpi", "--port", "libfabric", "--")

SHM_PEERS = {
    "mpich": Stack("mpich", UCX_SHM),
    "mvapich": Stack("mvapich", UCX_SHM),
    "ompi-sm": Stack("ompi", mca(pml="ob1", btl="sm,self")),
    "ompi-ucx": Stack("ompi", OMPI_UCX | UCX_SHM),
    "mpich-ucx": Stack("mpich", CH4_UCX | UCX_SHM),
    "mpich-ofi-shm": Stack("mpich", CH4_OFI | {"FI_PROVIDER": "shm"}),
}
TCP_PEERS = {
    "ompi-tcp": Stack("ompi", mca(pml="ob1", btl="tcp,self", btl_tcp_if_include="lo")),
    "ompi-ucx-tcp": Stack("ompi", OMPI_UCX | UCX_TCP),
    "mpich-ofi-tcp": Stack("mpich", CH4_OFI | {"FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo"}),
}
OURS = {
    "mpich+prepost": Stack("mpich", wrapper=AS_A_USER),
    "mvapich+prepost": Stack("mvapich", wrapper=AS_A_USER),
    "ompi+prepost": Stack("ompi", wrapper=AS_A_USER),
    "ompi+libfabric": Stack("ompi", wrapper=ON_LIBFABRIC),
}
TESTED = OURS | {
    "ompi4+prepost": Stack(DEBIAN, wrapper=AS_A_USER),
    "ompi4+libfabric": Stack(DEBIAN, wrapper=ON_LIBFABRIC),
}
FLOORS = {"ompi+bare": Stack("ompi", OMPI_OFI | PROVIDER, Path(__file__).parent / "bare.c")}
STACKS = SHM_PEERS | TCP_PEERS | TESTED | FLOORS


def prefix(mpi: str) -> Path:
    """Where `mpi` is installed, from conda-forge on first use."""
    path = CACHE / mpi
    if not (path / "bin/mpiexec").exists():
        create = ["micromamba", "create", "-qy", "-p", str(path), "-c", "conda-forge"]
        subprocess.run(create + PACKAGES[mpi], check=True, stdout=subprocess.DEVNULL)
    return path


def build(source: Path, mpi: str | None = None, options: Sequence[str] = ()) -> Path:
    """Compiles a C program, once for each content, MPI and options."""
    parts = [source, *sorted(source.parent.glob("*.h"))]
    digest = hashlib.sha256(b"".join(part.read_bytes() for part in parts) + repr(options).encode())
    program = CACHE / "bin" / f"{source.stem}-{mpi or 'plain'}-{digest.hexdigest()[:12]}"
    if not program.exists():
        program.parent.mkdir(parents=True, exist_ok=True)
        command = ["cc", "-O2", "-pthread", *WARNINGS, str(source)]
        command += ["-o", str(program), *options]
        if mpi == DEBIAN:
            command[0] = "mpicc.openmpi"
        elif mpi:
            root = prefix(mpi)
            command += [f"-I{root}/include", f"-L{root}/lib", f"-Wl,-rpath,{root}/lib", "-lmpi"]
        subprocess.run(command, check=True)
    return program


def build_on_c_interface(source: Path) -> Path:
    """Compiles a C program against the library that cargo has built."""
    soname = BUILT / "libprepost.so.0"
    if not soname.is_symlink():
        soname.symlink_to("libprepost_c.so")
    header = Path(__file__).resolve().parents[2] / "ports/c/include/prepost.h"
    # A program is built again when an option changes.
    version = f"-DHEADER={hashlib.sha256(header.read_bytes()).hexdigest()}"
    return build(
        source, options=[f"-I{header.parent}", version, str(soname), f"-Wl,-rpath,{BUILT}"]
    )


def mpiexec(
    stack: Stack, ranks: int, program: str, args: list[str], bind: bool = True
) -> list[str]:
    """The command that runs `program` (a C source is compiled first) on `stack`."""
    if program.endswith(".c"):
        program = str(build(Path(program), stack.mpi))
    binding = "core" if bind and ranks <= len(os.sched_getaffinity(0)) else "none"
    flags = ["--allow-run-as-root", "--oversubscribe", "--bind-to", binding]
    if stack.mpi == DEBIAN:
        launcher = "orterun"
        flags += ["--mca", "plm", "isolated"]
    else:
        launcher = str(prefix(stack.mpi) / "bin/mpiexec")
        if stack.mpi in ("mpich", "mvapich"):
            # With any -bind-to, Hydra cannot spawn.
            flags = ["-iface", "lo", *(["-bind-to", "core"] if binding == "core" else [])]
    settings = [f"{name}={value}" for name, value in stack.env.items()]
    if stack.preload:
        settings.append(f"LD_PRELOAD={build(stack.preload, options=['-shared', '-fPIC'])}")
    return ["env", *settings, *stack.wrapper, launcher, *flags, "-n", str(ranks), program, *args]


def lammps(stack: Stack, ranks: int, cells: int, steps: int) -> list[str]:
    """The command that simulates `cells` cubed cells of salt, on a stack of Open MPI 5."""
    args = ["-in", str(Path(__file__).parent / "salt.lmp"), "-log", "none", "-nocite"]
    args += ["-var", "cells", str(cells), "-var", "steps", str(steps)]
    alone = replace(stack, mpi="lammps", env=stack.env | {"OMP_NUM_THREADS": "1"})
    return mpiexec(alone, ranks, str(prefix("lammps") / "bin/lmp"), args)
