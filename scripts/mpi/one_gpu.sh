#!/usr/bin/env bash
# Four ranks that share one GPU: checks their results, and times a product in host memory beside one process by tiles.
#
#   scripts/mpi/one_gpu.sh MPI_BENCH [CHECKED_ORDER [TIMED_ORDER [BLOCK]]]
#
# MPI_BENCH is the example of that name. The defaults need 30 GiB of host memory. LIMIT is the most seconds for each of the three runs.
set -uo pipefail
[[ -x ${1:-} ]] || { echo "usage: one_gpu.sh MPI_BENCH [CHECKED_ORDER [TIMED_ORDER [BLOCK]]]" >&2; exit 1; }
bench=$(realpath "$1") checked=${2:-4099} timed=${3:-32768} block=${4:-2048} log=$(mktemp) status=0
trap 'rm "$log"' EXIT
export WARPBLAS_DEVICE=${WARPBLAS_DEVICE:-cuda:0}

# Where one process may not read another's memory, Open MPI says so for every message, and then copies it in another way.
once_unreadable() { awk '!/Read -1, expected/ || !said++ { print; fflush() }'; }

# The ranks share the cores, and each copies with several threads.
launch() {
    local threads=$((($(nproc) + $1 - 1) / $1))
    WARPBLAS_THREADS=$threads RAYON_NUM_THREADS=$threads mpirun --allow-run-as-root --oversubscribe --bind-to none \
        --timeout "${LIMIT:-20}" --mca pml ob1 --mca btl self,vader --mca oob_tcp_if_include lo \
        -n "$1" "$bench" "${@:2}" </dev/null 2>&1 | once_unreadable | tee -a "$log" || status=1
    echo "(at $SECONDS s)"
}

launch 4 check "$checked" $((block / 4))
launch 4 gemm "$timed" "$block" 2
launch 1 tiles "$timed" "$block" 2
awk '/^median:/ { time[++runs] = $2 } END { if (runs == 2) printf "one process over four ranks: %.2f\n", time[2] / time[1] }' "$log"
exit $status
