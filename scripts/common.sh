# shellcheck shell=bash
# Sourced by the other scripts, which then run from the top of the repository.

set -euo pipefail
SCRIPT=$(realpath "$0")
cd "$(dirname "${BASH_SOURCE[0]}")/.."

readonly TOOLCHAIN=$PWD/.toolchain
# Each release of clang-format lays some code out differently, so one is preferred.
readonly LLVM_VERSION=14

say() {
    printf '==> %s\n' "$*"
}

die() {
    printf '%s: %s\n' "${0##*/}" "$*" >&2
    exit 1
}

have() {
    command -v "$1" >/dev/null
}

# Prints the comment at the top of the running script.
usage() {
    sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$SCRIPT"
}

llvm_tool() {
    if have "$1-$LLVM_VERSION"; then echo "$1-$LLVM_VERSION"; else echo "$1"; fi
}

# Prints the path of an nvcc of release 12.4 or later, or fails.
find_nvcc() {
    local nvcc release
    for nvcc in "$TOOLCHAIN/cuda/bin/nvcc" "${CUDA_HOME:+$CUDA_HOME/bin/nvcc}" \
        "${CUDA_PATH:+$CUDA_PATH/bin/nvcc}" "$(command -v nvcc)" /usr/local/cuda/bin/nvcc; do
        [[ -x $nvcc ]] || continue
        release=$("$nvcc" --version | sed -n 's/.*release \([0-9.]*\),.*/\1/p')
        if printf '12.4\n%s\n' "$release" | sort --version-sort --check=silent; then
            echo "$nvcc"
            return
        fi
    done
    return 1
}

# configure DIRECTORY [CMAKE_ARGUMENT...]
configure() {
    local directory=$1
    shift
    if [[ ! -e $directory/CMakeCache.txt ]]; then
        set -- -G Ninja "-DGPUQ_NVCC=$(find_nvcc)" "$@"
    fi
    cmake -S . -B "$directory" --log-level=WARNING "$@"
}

# build DIRECTORY [TARGET...]
build() {
    cmake --build "$1" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" ${2:+--target "${@:2}"}
}

# Older sanitizer runtimes cannot start under the wide address randomisation of newer kernels.
without_aslr() {
    if setarch --addr-no-randomize true 2>/dev/null; then
        setarch --addr-no-randomize "$@"
    else
        "$@"
    fi
}

# run_tests DIRECTORY [CTEST_ARGUMENT...]
run_tests() {
    without_aslr ctest --test-dir "$1" --output-on-failure --no-tests=error --timeout 600 \
        --parallel "${CTEST_PARALLEL_LEVEL:-2}" "${@:2}"
}
