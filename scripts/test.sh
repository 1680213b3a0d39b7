#!/usr/bin/env bash
# Runs every test that needs no GPU, after installing what they need.
#
#   scripts/test.sh
#   scripts/test.sh --quick [FILTER...]    # the everyday share, and on the emulator the cases whose names contain a filter
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/tools.sh

step() { printf '\n== %s (at %ss)\n' "$1" "$SECONDS"; }

if [[ ${1:-} = --quick ]]; then
    # The default features need nothing installed.
    step "The API, the CPU backend and the command"
    cargo test --workspace --locked --test runtime --test properties --test ops --test command
    cargo test --workspace --locked --doc

    # The command's tests have built it.
    warpblas=${CARGO_TARGET_DIR:-target}/debug/warpblas
    step "The conformance suite on the CPU"
    "$warpblas" check --device cpu --quick
    if (($# > 1)); then
        step "${*:2}, on an emulated GPU"
        "$warpblas" check --device emu:sm90 "${@:2}"
    fi
    step "Done"
    exit
elif (($# > 0)); then
    echo "usage: test.sh [--quick [FILTER...]]" >&2
    exit 2
fi

# One set of flags throughout, so that nothing is compiled twice.
everything=(--workspace --all-features --locked)

step "Building, and installing tools meanwhile"
install_mpi
# sudo may ask for a password, which must not be lost among the compiler's lines.
if ((EUID != 0)); then install_blas_clients; fi
(install_ptxas; install_cublas; install_blas_clients) &
cargo test "${everything[@]}" --no-run
wait $!

step "Tests, with the conformance suite on the CPU and both emulated GPUs"
cargo test "${everything[@]}"

step "Nothing needs MPI unless a feature asks for it"
[[ $(cargo tree --workspace --locked --edges all) != *mpi-sys* ]]

step "Assembling every kernel"
# ptxas spends a tenth of its time on page faults, unless its heap is in huge pages.
GLIBC_TUNABLES=glibc.malloc.hugetlb=1 cargo test "${everything[@]}" --test assemble --test probes -- --ignored assembl

step "Reading NVIDIA's descriptors"
cargo test "${everything[@]}" --test library -- --ignored descriptors

step "netlib's testers, NumPy and LAPACK"
cargo build "${everything[@]}" --lib --tests
library="${CARGO_TARGET_DIR:-target}/debug/libwarpblas_blas.so"
scripts/netlib.sh "$library" cpu
scripts/netlib.sh "$library" emu:sm90
scripts/clients.sh "$library"

step "netlib's and LAPACK's testers, on the preloaded library"
offload=$(dirname "$library")/libwarpblas_offload.so
PRELOAD=$offload scripts/netlib.sh "$(dpkg -L libblas3 | grep '/libblas\.so\.3$')" cpu blat3
scripts/lapack.sh "$offload" cpu sdcz 'GE|PO|TR|QR'
scripts/lapack.sh "$offload" cpu z LS

step "Installing, from the script and from the wheel"
scripts/try_install.sh "$(dirname "$library")"
scripts/try_wheel.sh "$(dirname "$library")"

step "Done"
