#!/usr/bin/env bash
# Installs the built files in FOLDER under a temporary prefix, and uses them there as docs/install.md says.
#
#   scripts/try_install.sh FOLDER
set -euo pipefail

fail() { echo "try_install.sh: $*" >&2; exit 1; }
expect() { [[ $2 = "$3" ]] || fail "$1 gave '$2', not '$3'"; }

[[ $# = 1 ]] || fail "usage: try_install.sh FOLDER"
built=$(realpath "$1") scripts=$(realpath "$(dirname "$0")") work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset LD_LIBRARY_PATH
export HOME=$work XDG_CACHE_HOME=$work/cache WARPBLAS_DEVICE=cpu

PREFIX=/usr DESTDIR=$work/stage "$scripts/install.sh" "$built" >/dev/null
expect "a staged install" "$(cd stage/usr && find -L . -type f -not -path '*warpblas*')" ""
expect "its pkg-config file" "$(pkg-config --variable=libdir stage/usr/lib/pkgconfig/warpblas-blas.pc)" /usr/lib/warpblas

# The second replaces the first.
for _ in 1 2; do PREFIX='' DESTDIR='' "$scripts/install.sh" "$built" >/dev/null; done
prefix=$HOME/.local

cat >blas.c <<'C'
#include <cblas.h>
#include <stdio.h>

int main(void) {
    double a[] = {1, 2, 3, 4, 5, 6}, c[4];
    cblas_dgemm(CblasRowMajor, CblasNoTrans, CblasTrans, 2, 2, 3, 1, a, 3, a, 3, 0, c, 2);
    printf("%g %g %g %g\n", c[0], c[1], c[2], c[3]);
}
C
for package in pkgconfig:warpblas-blas warpblas/pkgconfig:blas; do
    read -ra flags < <(PKG_CONFIG_PATH=$prefix/lib/${package%:*} pkg-config --cflags --libs "${package#*:}")
    cc -std=c99 -Wall -Werror blas.c "${flags[@]}" -o blas
    [[ $(ldd blas) = *"=> $prefix/lib/warpblas/libblas.so.3"* ]] || fail "$package leads to another BLAS"
    expect "a program linked by $package" "$(./blas)" "14 32 32 77"
done
expect "the header" "$(grep -o 'cblas_\w*(' "$prefix/include/warpblas/cblas.h" | tr -d '(' | sort)" \
    "$(nm -D --defined-only --format=just-symbols "$prefix/lib/warpblas/libblas.so.3" | grep ^cblas_ | sort)"

cat >cublas.c <<'C'
#include <stdio.h>

int cublasCreate_v2(void **), cublasSdot_v2(void *, int, float *, int, float *, int, float *);

int main(void) {
    void *handle;
    float x[] = {1, 2, 3}, dot;
    if (cublasCreate_v2(&handle) == 0 && cublasSdot_v2(handle, 3, x, 1, x, 1, &dot) == 0) printf("%g\n", dot);
}
C
cc cublas.c -L"$prefix/lib" -lwarpblas_cublas -o cublas
expect "a program linked with the cuBLAS library" "$(LD_LIBRARY_PATH=$prefix/lib ./cublas)" 14
install -D "$built/warpblas" .cargo/bin/warpblas
for command in "$prefix/bin/warpblas" .cargo/bin/warpblas; do
    expect "$command run" "$("$command" run -- ./cublas)" 14
done
cc blas.c -I"$prefix/include/warpblas" -lblas -o system
expect "a program on the system's BLAS" "$(WARPBLAS_OFFLOAD=all WARPBLAS_LOG=summary "$prefix/bin/warpblas" run -- ./system 2>&1 | grep 'dgemm\|^14')" \
    $'warpblas:   cblas_dgemm: 1 served, 0 forwarded, 0 refused\n14 32 32 77'
echo "the installed command and libraries work"
