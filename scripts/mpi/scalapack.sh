#!/usr/bin/env bash
# Times gemm, Cholesky and LU on two ranks of one thread each, in turn with Debian's ScaLAPACK over OpenBLAS.
#
#   scripts/mpi/scalapack.sh MPI_BENCH [ORDER [BLOCK [ROUNDS [GRID_ROWS]]]]
#
# OPENBLAS is the folder with OpenBLAS's libblas.so.3, if that is not where libopenblas0-pthread puts it.
set -euo pipefail
[[ -x ${1:-} ]] || { echo "usage: scalapack.sh MPI_BENCH [ORDER [BLOCK [ROUNDS [GRID_ROWS]]]]" >&2; exit 1; }
openblas=${OPENBLAS:-/usr/lib/$(uname -m)-linux-gnu/openblas-pthread}
[[ -f $openblas/libblas.so.3 ]] || { echo "scalapack.sh: $openblas has no libblas.so.3; install libopenblas0-pthread" >&2; exit 1; }

# OpenBLAS names the kernels that it has chosen. On a CPU that is newer than it, set OPENBLAS_CORETYPE.
LD_LIBRARY_PATH=$openblas OPENBLAS_VERBOSE=2 OPENBLAS_NUM_THREADS=1 WARPBLAS_THREADS=1 WARPBLAS_DEVICE=cpu \
    mpirun --allow-run-as-root --oversubscribe --bind-to hwthread --map-by hwthread \
    --mca pml ob1 --mca btl self,vader --mca oob_tcp_if_include lo --mca mpi_yield_when_idle 1 \
    -n 2 "$1" scalapack "${2:-6144}" "${3:-256}" "${4:-3}" "${5:-1}"
