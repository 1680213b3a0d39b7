#!/usr/bin/env bash
# Runs LAPACK's testers of linear equations on the system's LAPACK, with our library preloaded and taking every call.
#
#   scripts/lapack.sh LIBRARY DEVICE [TYPES [PATHS]]
#
# TYPES is some of sdcz. PATHS is an extended regular expression over LAPACK's kinds of matrix, such as 'GE|PO'.
# LAPACK_DIR is a folder with the testers, their inputs and their libraries (default: Debian's liblapack-test).
set -euo pipefail

fail() { echo "lapack.sh: $*" >&2; exit 1; }

(($# >= 2 && $# <= 4)) || fail "usage: lapack.sh LIBRARY DEVICE [TYPES [PATHS]]"
[[ -f $1 ]] || fail "$1 is not a file; build it with: cargo build -p warpblas-offload"
library=$(realpath "$1") device=$2 types=${3:-sdcz} paths=${4:-..}
testers=${LAPACK_DIR:-$(dirname "$(dpkg -L liblapack-test | grep '/xlintstd$')")}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# The testers exit with 0 when they fail, so one passes by its words, and by the summary.
run() {
    local type=$1 report=$work/$1 routine q
    awk -v paths="^.($paths)$" 'NR <= 16 || $1 ~ paths' "$testers/${type}test.in" |
        LD_LIBRARY_PATH=$testers${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} LD_PRELOAD=$library WARPBLAS_OFFLOAD=all \
            WARPBLAS_DEVICE=$device WARPBLAS_LOG=summary "$testers/xlintst$type" >"$report" 2>&1 || fail "$(tail "$report")"
    ! grep -aiE -m 10 'fail|error code|illegal|not detected' "$report" || fail "xlintst$type reports a failure"
    grep -q 'End of tests' "$report" || fail "xlintst$type did not finish"
    [[ $type = [sd] ]] && q=or || q=un
    for kind in PO:po{trf,trs,sv} GE:ge{trf,trs,sv,tri} TR:trtrs QR:{geqrf,${q}gqr,${q}mqr} LS:gels; do
        routine=$type${kind#*:}_
        [[ ! ${kind%:*} =~ $paths ]] || grep -q " $routine: [1-9][0-9]* served" "$report" || fail "$routine was never served"
    done
    echo "xlintst$type passes $(grep -c 'passed the threshold' "$report") groups on $device: $(grep -o '[0-9]* served.*' "$report" | head -n 1)"
}

runs=()
for ((index = 0; index < ${#types}; index++)); do
    run "${types:index:1}" &
    runs+=($!)
done
for run in "${runs[@]}"; do wait "$run"; done
