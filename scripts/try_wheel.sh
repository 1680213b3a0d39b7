#!/usr/bin/env bash
# Makes a wheel of the built files in FOLDER, installs it in a new environment, and tests it there: with the package's
# tests, and with NumPy's and SciPy's own tests of linear algebra, which must end as they do without it.
#
#   scripts/try_wheel.sh FOLDER [all]    # `all` assembles every kernel, and runs all of those tests instead of a share
set -euo pipefail

fail() { echo "try_wheel.sh: $*" >&2; exit 1; }

[[ $# = 1 || ($# = 2 && $2 = all) ]] || fail "usage: try_wheel.sh FOLDER [all]"
built=$(realpath "$1") source=$(realpath "$(dirname "$0")/..") work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset LD_LIBRARY_PATH
export XDG_CACHE_HOME=$work/cache PIP_DISABLE_PIP_VERSION_CHECK=1

if [[ $# = 2 ]]; then
    only='' suites=(numpy.linalg numpy._core.tests.test_multiarray scipy.linalg)
else
    only=gemm_hopper_64x64 suites=(numpy.linalg.tests.test_linalg scipy.linalg.tests.test_{blas,decomp_cholesky,decomp_lu})
fi

python3 -m venv env
mkdir built
for file in warpblas libwarpblas_{blas,cublas,offload}.so; do strip -o "built/$file" "$built/$file"; done
WARPBLAS_BUILT=$work/built WARPBLAS_ASSEMBLE=$only env/bin/pip wheel --quiet --no-deps "$source"
env/bin/pip install --quiet --no-compile ./warpblas-*.whl numpy==2.4.6 scipy==1.17.1 pytest hypothesis

cp -r "$source/python/tests" .
env/bin/pytest -q tests

# Each test's outcome, in the order of their names.
outcomes() {
    "$@" env/bin/pytest -q -rA --tb=no -p no:cacheprovider -m 'not slow' --pyargs "${suites[@]}" |
        { grep -E '^(PASSED|FAILED|ERROR|XFAIL|XPASS) ' || true; } | sed 's/ - .*//' | sort
}
OMP_NUM_THREADS=1 outcomes >without || true &
WARPBLAS_OFFLOAD=all WARPBLAS_DEVICE=cpu WARPBLAS_LOG=summary outcomes env/bin/warpblas run -- >with 2>log || true
wait
grep -q ^PASSED without || fail "NumPy's and SciPy's tests did not run"
diff without with || fail "these tests of NumPy's and SciPy's end otherwise on warpblas"
for routine in cblas_zgemm64_ dgemm_ {s,d,c,z}{potrf,getrf}_ dgesv_64_ dgeqrf_64_; do
    grep -q "^warpblas:   scipy_$routine: [1-9][0-9]* served" log || fail "their tests never reached our $routine"
done
echo "$(wc -l <with) of NumPy's and SciPy's tests end as they do without warpblas; $(grep 'LAPACK calls' log | tail -n 1)"
