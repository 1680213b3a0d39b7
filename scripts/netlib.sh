#!/bin/bash
# Runs netlib's 24 BLAS and CBLAS testers on a library.
#
#   scripts/netlib.sh LIBRARY DEVICE [FILTER]
#
# FILTER is an extended regular expression over the testers' names, such as 'blat[12]' or 'xblat3d'.
# NETLIB_DIR is a folder with the testers and their inputs (default: Debian's libblas-test); libraries
# that they need, such as libgfortran.so.5, may lie there too. JOBS is how many run at once
# (default: one on a GPU, and otherwise one for each core). With PRELOAD, that library is preloaded,
# and must serve calls: it is libwarpblas_offload.so, which has level 3.
set -euo pipefail

fail() { echo "netlib.sh: $*" >&2; exit 2; }

[[ $# = 2 || $# = 3 ]] || fail "usage: netlib.sh LIBRARY DEVICE [FILTER]"
[[ -f $1 ]] || fail "$1 is not a file; build it with: cargo build -p warpblas-blas"
library=$(realpath "$1") device=$2 filter=${3:-}

if [[ -z ${NETLIB_DIR:-} ]]; then
    tester=$(dpkg -L libblas-test 2>/dev/null | grep '/xblat1d$') || fail "install libblas-test, or set NETLIB_DIR"
    NETLIB_DIR=$(dirname "$tester")
fi
testers=$(realpath "$NETLIB_DIR")
# Processes take turns on a GPU, and each of their many small calls would wait for a turn.
if [[ $device = cuda* ]]; then jobs=${JOBS:-1}; else jobs=${JOBS:-$(($(nproc) < 2 ? 2 : $(nproc)))}; fi

preloading=()
[[ -z ${PRELOAD:-} ]] || preloading=(LD_PRELOAD="$(realpath "$PRELOAD")" WARPBLAS_OFFLOAD=all WARPBLAS_LOG=summary)

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
ln -s "$library" "$work/libblas.so.3"

# The testers exit with 0 when they fail, so one passes by its words: no complaint, and every PASS line.
run() {
    local name=$1 input=$2 expected=$3 folder=$work/$1 status=0 problem=
    mkdir "$folder" && cd "$folder"
    local start=${EPOCHREALTIME/[.,]/}
    LD_LIBRARY_PATH=$work:$testers${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} LD_DEBUG=libs LD_DEBUG_OUTPUT=loader \
        WARPBLAS_DEVICE=$device env "${preloading[@]}" "$testers/$name" <"$input" >console.out 2>&1 || status=$?
    local tenths=$(((${EPOCHREALTIME/[.,]/} - start) / 100000))
    cat ./*.out >report
    local passes complaints='FAIL|FATAL|SUSPECT|NOT DETECTED|ABANDONED|XERBLA WAS CALLED'
    passes=$(grep -ac PASS report) || true
    if ((status != 0)); then
        problem="exit status $status"
    elif ! grep -qF "calling init: $work/libblas.so.3" loader.*; then
        problem="it did not load $library"
    elif grep -aqE "$complaints" report; then
        problem="it reports a failure"
    elif [[ ${PRELOAD:-} ]] && ! grep -q 'LAPACK calls.*: [1-9][0-9]* served' report; then
        problem="$PRELOAD served nothing"
    elif ((passes != expected)); then
        problem="$passes PASS lines instead of $expected"
    fi
    {
        printf '%-9s %-9s %4d.%d s  %s\n' "$name" "$device" $((tenths / 10)) $((tenths % 10)) "${problem:+FAILED: }${problem:-ok}"
        if [[ $problem ]]; then
            { grep -aE -m 5 -A 6 "$complaints" report || tail -n 8 console.out; } | sed 's/^/    /'
        fi
    } >verdict
    cat verdict
    [[ $problem ]] || touch passed
}

# PASS lines at levels 1, 2 and 3.
declare -A passes=([fortran real]="13 33 13" [fortran complex]="10 35 19" [c real]="10 49 19" [c complex]="10 52 28")
selected=()
start() {
    [[ $1 =~ $filter ]] || return 0
    [[ -x $testers/$1 && -r $2 ]] || fail "$testers lacks $1 or its input"
    while (($(jobs -rp | wc -l) >= jobs)); do wait -n || true; done
    selected+=("$1")
    run "$@" &
}

# The longest go first.
for level in 3 2 1; do
    for type in z c d s; do
        [[ $type = [sd] ]] && field=real || field=complex
        read -ra fortran <<<"${passes[fortran $field]}"
        read -ra c <<<"${passes[c $field]}"
        inputs=("$testers/${type}in$level" "$testers/${type}blat$level.in")
        ((level > 1)) || inputs=(/dev/null /dev/null)
        start "x${type}cblat$level" "${inputs[0]}" "${c[level - 1]}"
        start "xblat$level$type" "${inputs[1]}" "${fortran[level - 1]}"
    done
done
wait

((${#selected[@]} > 0)) || fail "no tester's name matches '$filter'"
passed=$(find "$work" -name passed | wc -l)
echo "$passed of ${#selected[@]} testers passed on $device"
((passed == ${#selected[@]}))
