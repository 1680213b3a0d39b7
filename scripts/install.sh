#!/usr/bin/env bash
# Builds the command and the C libraries, and installs them.
#
#   [PREFIX=~/.local] [DESTDIR=] scripts/install.sh [FOLDER]
#
# With a FOLDER, such as target/release, nothing is built and the four files are taken from there.
set -euo pipefail
umask 022

fail() { echo "install.sh: $*" >&2; exit 1; }

[[ $# -le 1 && ${1:-} != -* ]] || fail "usage: [PREFIX=~/.local] [DESTDIR=] install.sh [FOLDER]"
[[ $(uname -s) = Linux ]] || fail "the C libraries are installed on Linux only"
prefix=${PREFIX:-$HOME/.local} source=$(realpath "$(dirname "$0")/..")
[[ $prefix = /* ]] || fail "PREFIX must be an absolute path, and is $prefix"

if (($# == 0)); then
    target=${CARGO_TARGET_DIR:-$source/target}
    cargo build --release --locked --manifest-path "$source/Cargo.toml" --target-dir "$target" \
        -p warpblas-cli -p warpblas-blas -p warpblas-cublas -p warpblas-offload
    set -- "$target/release"
fi
for file in warpblas libwarpblas_{blas,cublas,offload}.so; do
    [[ -f $1/$file ]] || fail "$1 has no $file"
done

root=${DESTDIR:-}${prefix%/}
install -D "$1/warpblas" "$root/bin/warpblas"
install -D "$1/libwarpblas_cublas.so" "$root/lib/libwarpblas_cublas.so.1"
ln -sf libwarpblas_cublas.so.1 "$root/lib/libwarpblas_cublas.so"
install -D "$1/libwarpblas_offload.so" "$root/lib/libwarpblas_offload.so"

# Whatever has a name that the system's BLAS has goes into a folder of our own, where nothing looks unless it is told to.
install -D "$1/libwarpblas_blas.so" "$root/lib/warpblas/libblas.so.3"
for name in libblas.so libcblas.so libcblas.so.3; do ln -sf libblas.so.3 "$root/lib/warpblas/$name"; done
install -D -m 644 "$source/crates/warpblas-blas/include/cblas.h" "$root/include/warpblas/cblas.h"

mkdir -p "$root/lib/pkgconfig" "$root/lib/warpblas/pkgconfig"
cat >"$root/lib/pkgconfig/warpblas-blas.pc" <<PC
prefix=${prefix// /\\ }
libdir=\${prefix}/lib/warpblas
includedir=\${prefix}/include/warpblas

Name: warpblas-blas
Description: Fortran BLAS and CBLAS, on the CPU and NVIDIA GPUs
Version: $(sed -n 's/^version = "\(.*\)"$/\1/p' "$source/Cargo.toml")
Libs: -L\${libdir} -Wl,-rpath,\${libdir} -lblas
Cflags: -I\${includedir}
PC
for name in blas cblas; do ln -sf ../../pkgconfig/warpblas-blas.pc "$root/lib/warpblas/pkgconfig/$name.pc"; done

cat <<TEXT
Installed under $root. The system's BLAS and cuBLAS are as they were. To use it:
  under any program       $prefix/bin/warpblas run -- PROGRAM
  as a program's BLAS     LD_LIBRARY_PATH=$prefix/lib/warpblas PROGRAM
  from C                  PKG_CONFIG_PATH=$prefix/lib/pkgconfig pkg-config --cflags --libs warpblas-blas
TEXT
