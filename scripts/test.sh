#!/usr/bin/env bash
# Runs every test that needs no GPU, after installing what they need.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/tools.sh

step() { printf '\n== %s (at %ss)\n' "$1" "$SECONDS"; }
# One set of flags throughout, so that nothing is compiled twice.
everything=(--workspace --all-features --locked)

step "Installing tools"
install_ptxas
install_blas_clients

step "Tests, with the conformance suite on the CPU and both emulated GPUs"
cargo test "${everything[@]}"

step "Assembling every kernel"
cargo test "${everything[@]}" --test assemble --test probes -- --ignored assembl

step "netlib's testers, NumPy and LAPACK"
cargo build "${everything[@]}" --lib --tests
library="${CARGO_TARGET_DIR:-target}/debug/libwarpblas_blas.so"
scripts/netlib.sh "$library" cpu
scripts/netlib.sh "$library" emu:sm90
scripts/clients.sh "$library"

step "Done"
