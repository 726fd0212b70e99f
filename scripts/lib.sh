# shellcheck shell=bash
# What the scripts share. Sourcing it makes a script stop at the first failure, and moves it to the
# project's root.

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/target}
# For tools that outlast a checkout.
export TOOLS=${XDG_CACHE_HOME:-$HOME/.cache}/prepost-tools

fail() {
    echo "$*" >&2
    exit 1
}

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# need_apt PACKAGE...: installs those of the Debian packages that are missing.
need_apt() {
    local package missing=()
    command -v dpkg-query >/dev/null || fail "This suite needs Debian or Ubuntu, to install: $*"
    for package; do
        [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    echo "Installing ${missing[*]}"
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends \
        -o DPkg::Lock::Timeout=300 "${missing[@]}" >/dev/null
}

# need_pip NAME==VERSION...: installs Python tools in an environment of their own, on the PATH.
need_pip() {
    [[ -x $TOOLS/python/bin/pip ]] || { need_apt python3-venv && python3 -m venv "$TOOLS/python"; }
    "$TOOLS/python/bin/pip" install --quiet --disable-pip-version-check "$@"
    PATH=$TOOLS/python/bin:$PATH
}

# Installs what the provider and the verbs rail are built against.
need_headers() {
    need_apt cmake libclang-dev libfabric-dev libibverbs-dev pkg-config
}

# test_ports ARG...: builds the command and the ports as a user does, and runs pytest.
test_ports() {
    local selection=()
    need_headers
    need_pip pytest==9.2.0
    cargo build --release --workspace
    if ! command -v micromamba >/dev/null; then
        [[ -z ${CI:-} ]] || fail "CI needs micromamba, to install the MPIs from conda-forge."
        echo "Left out, for want of micromamba: all but Debian's Open MPI and libfabric."
        selection=(-m "not conda")
    fi
    # Where a test names no rail, nothing listens on a real interface.
    PREPOST_RAILS=shm pytest "${selection[@]}" "$@"
}

# Puts the stand-in for the CUDA driver where programs find it.
need_cuda_stand_in() {
    need_cuda_header
    mkdir -p "$CARGO_TARGET_DIR/stand-in"
    cc -O2 -Wall -Wextra -Werror -shared -fPIC -pthread -Wl,-soname,libcuda.so.1 -Wl,-Bsymbolic \
        -isystem "$CUDA_INCLUDE" tests/gpu/stand_in.c -o "$CARGO_TARGET_DIR/stand-in/libcuda.so.1"
    export LD_LIBRARY_PATH=$CARGO_TARGET_DIR/stand-in${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
}

# Sets CUDA_INCLUDE to the directory of NVIDIA's cuda.h.
need_cuda_header() {
    need_pip nvidia-cuda-runtime-cu12==12.9.79
    CUDA_INCLUDE=$(echo "$TOOLS"/python/lib/python3*/site-packages/nvidia/cuda_runtime/include)
    export CUDA_INCLUDE
}
