/* Stands in for NVIDIA's libcublas.so.13, and prints each routine that reaches it. */

#include <stdio.h>
#include <stdlib.h>

typedef struct { void *stream; int pointer_mode, math_mode; } Handle;

int cublasCreate_v2(Handle **handle) { return *handle = calloc(1, sizeof(Handle)), puts("create"), 0; }
int cublasDestroy_v2(Handle *handle) { return free(handle), puts("destroy"), 0; }
int cublasSetStream_v2(Handle *handle, void *stream) { return handle->stream = stream, 0; }
int cublasGetStream_v2(Handle *handle, void **stream) { return *stream = handle->stream, 0; }
int cublasSetPointerMode_v2(Handle *handle, int mode) { return handle->pointer_mode = mode, 0; }
int cublasGetPointerMode_v2(Handle *handle, int *mode) { return *mode = handle->pointer_mode, 0; }
int cublasSetMathMode(Handle *handle, int mode) { return handle->math_mode = mode, 0; }
int cublasGetMathMode(Handle *handle, int *mode) { return *mode = handle->math_mode, 0; }
int cublasGetVersion_v2(Handle *handle, int *version) { return *version = 139900, 0; }
int cublasSscal_v2(Handle *handle, int n, float *alpha, float *x, int incx) { return printf("scal %d\n", n), 0; }
int cublasSdot_v2() { return puts("dot"), 0; }
int cublasHgemm() { return puts("hgemm"), 0; }
int cublasSgemm_v2() { return puts("gemm"), 7; }

/* It calls the library by name, as cuBLASLt might. */
int cublasSgetrfBatched(Handle *handle, int n, void *a, int lda, void *pivots, void *info, int count) {
    printf("getrf %d %d %d in mode %d\n", n, lda, count, handle->math_mode);
    return cublasSscal_v2(handle, 9, NULL, NULL, 1);
}

int cublasGemmStridedBatchedEx(Handle *handle, int transa, int transb, int m, int n, int k, void *alpha, void *a,
                               int a_type, int lda, long long a_stride, void *b, int b_type, int ldb,
                               long long b_stride, void *beta, void *c, int c_type, int ldc, long long c_stride,
                               int count, int sum, int algorithm) {
    return printf("strided %d %lld %d %d %d\n", a_type, c_stride, count, sum, algorithm), 13;
}
