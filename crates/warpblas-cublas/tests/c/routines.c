/* Calls every routine of cuBLAS that warpblas serves, with good and bad arguments, and prints the statuses and a
 * digest of the results. Whatever library it runs on, it must print routines.txt, which NVIDIA's printed.
 *
 *   routines [PART OF A NAME [-v]] */

#include "interface.h"
#include "trials.h"

#define TRY(call, name, types, ...) \
    for (begin(#name, types, #__VA_ARGS__); next();) status = call(int, name, __VA_ARGS__);
/* Integers are cast to I, which has each width in turn. */
#define WIDTHS(call, name, types, ...) \
    { typedef int I; TRY(call, name, types, __VA_ARGS__) } \
    { typedef int64_t I; TRY(call, name##_64, types, __VA_ARGS__) }
#define PLAIN(name, types, ...) WIDTHS(CALL, cublas##name, types, handle, __VA_ARGS__)
#define HALF(name, types, ...) WIDTHS(UNDECLARED, cublas##name, types, handle, __VA_ARGS__)
#define V2(name, types, ...) PLAIN(name##_v2, types, __VA_ARGS__)
#define XT(name, types, ...) \
    { typedef size_t I; interface = XT; TRY(CALL, cublasXt##name, types, xt, __VA_ARGS__) interface = V2; }

/* A legacy routine returns its result, if it has one, and leaves its status to be asked for. */
#define OLD_AS(assignment, Result, name, types, ...) \
    for (interface = LEGACY, begin("cublas" #name, types, #__VA_ARGS__); next() || (interface = V2);) { \
        typedef int I; \
        assignment CALL(Result, cublas##name, __VA_ARGS__); \
        status = STATUS(cublasGetError); \
    }
#define OLD(...) OLD_AS(, void, __VA_ARGS__)
/* Both forms of a routine. SCALAR and FLAG say what differs between them. */
#define BOTH(name, types, row) V2(name, types, row(POINTER, NUMBER)) OLD_ROW(name, types, row(VALUE, LETTER))
#define OLD_ROW(...) OLD(__VA_ARGS__)
#define POINTER(Type, name) name
#define VALUE(Type, name) *(Type *)name
#define NUMBER(letters, name) (int)name
#define LETTER(letters, name) (char)(name < sizeof letters - 1 ? letters[name] : '?')

#define REAL(form, name, ...) \
    { typedef float T, R; form(S##name, "sss", __VA_ARGS__) } \
    { typedef double T, R; form(D##name, "ddd", __VA_ARGS__) }
#define COMPLEX(form, name, ...) \
    { typedef cuComplex T; typedef float R; form(C##name, "ccc", __VA_ARGS__) } \
    { typedef cuDoubleComplex T; typedef double R; form(Z##name, "zzz", __VA_ARGS__) }
#define ALL(...) REAL(__VA_ARGS__) COMPLEX(__VA_ARGS__)

#define X B, (I)incx
#define Y C, (I)incy
#define TRANSA(FLAG) FLAG("nTC", transa)
#define UPLO(FLAG) FLAG("LU", uplo)
#define SIDE(FLAG) FLAG("Lr", side)
#define TRIANGLE(FLAG) UPLO(FLAG), TRANSA(FLAG), FLAG("NU", diag)

#define REDUCTION(name, types, Result, ...) \
    V2(name, types, __VA_ARGS__, result) OLD_AS(*(Result *)result =, Result, name, types, __VA_ARGS__)
#define SEARCH(name, types) \
    V2(name, types, (I)n, X, position) OLD_AS(*(int *)position =, int, name, types, (I)n, X)
#define MEASURES(S, D, Sc, Dz) \
    REDUCTION(S, "sss", float, (I)n, X) REDUCTION(D, "ddd", double, (I)n, X) \
    REDUCTION(Sc, "ccs", float, (I)n, X) REDUCTION(Dz, "zzd", double, (I)n, X)

static void level1(void) {
#define PAIR(SCALAR, FLAG) (I)n, X, Y
    ALL(BOTH, copy, PAIR) ALL(BOTH, swap, PAIR)
#define SCAL(SCALAR, FLAG) (I)n, SCALAR(T, alpha), X
#define SCAL_BY_REAL(SCALAR, FLAG) (I)n, SCALAR(R, alpha), X
#define AXPY(SCALAR, FLAG) (I)n, SCALAR(T, alpha), X, Y
#define ROT(SCALAR, FLAG) (I)n, X, Y, SCALAR(R, alpha), SCALAR(T, beta)
#define ROT_BY_REAL(SCALAR, FLAG) (I)n, X, Y, SCALAR(R, alpha), SCALAR(R, beta)
#define ROTM(SCALAR, FLAG) (I)n, X, Y, param
    ALL(BOTH, scal, SCAL) ALL(BOTH, axpy, AXPY) ALL(BOTH, rot, ROT) REAL(BOTH, rotm, ROTM)
    { typedef float R; BOTH(Csscal, "ccs", SCAL_BY_REAL) BOTH(Csrot, "ccs", ROT_BY_REAL) }
    { typedef double R; BOTH(Zdscal, "zzd", SCAL_BY_REAL) BOTH(Zdrot, "zzd", ROT_BY_REAL) }
    REAL(REDUCTION, dot, T, (I)n, X, Y) COMPLEX(REDUCTION, dotu, T, (I)n, X, Y) COMPLEX(REDUCTION, dotc, T, (I)n, X, Y)
    MEASURES(Snrm2, Dnrm2, Scnrm2, Dznrm2) MEASURES(Sasum, Dasum, Scasum, Dzasum)
    SEARCH(Isamax, "sss") SEARCH(Idamax, "ddd") SEARCH(Icamax, "ccc") SEARCH(Izamax, "zzz")
    SEARCH(Isamin, "sss") SEARCH(Idamin, "ddd") SEARCH(Icamin, "ccc") SEARCH(Izamin, "zzz")
#define NARROW(name, types, ...) TRY(CALL, cublas##name, types, handle, __VA_ARGS__)
    ALL(NARROW, rotg_v2, alpha, beta, third, result) REAL(OLD, rotg, alpha, beta, third, result)
    COMPLEX(OLD, rotg, alpha, *(T *)beta, third, result)
    REAL(NARROW, rotmg_v2, alpha, third, result, beta, param) REAL(OLD, rotmg, alpha, third, result, beta, param)

#define TYPED(types, results, type, sum, result_type, norms, norm, norm_sum) \
    PLAIN(CopyEx, types, (I)n, B, type, (I)incx, C, type, (I)incy) \
    PLAIN(SwapEx, types, (I)n, B, type, (I)incx, C, type, (I)incy) \
    PLAIN(ScalEx, types, (I)n, alpha, sum, B, type, (I)incx, sum) \
    PLAIN(AxpyEx, types, (I)n, alpha, sum, B, type, (I)incx, C, type, (I)incy, sum) \
    PLAIN(DotEx, results, (I)n, B, type, (I)incx, C, type, (I)incy, result, result_type, sum) \
    PLAIN(DotcEx, results, (I)n, B, type, (I)incx, C, type, (I)incy, result, result_type, sum) \
    PLAIN(Nrm2Ex, norms, (I)n, B, type, (I)incx, result, norm, norm_sum) \
    PLAIN(IamaxEx, types, (I)n, B, type, (I)incx, position) PLAIN(IaminEx, types, (I)n, B, type, (I)incx, position)
    TYPED("hhs", "hhh", F16, F32, F16, "hhh", F16, F32) TYPED("bbs", "bbb", BF16, F32, BF16, "bbb", BF16, F32)
    TYPED("sss", "sss", F32, F32, F32, "sss", F32, F32) TYPED("zzz", "zzz", C64, C64, C64, "zzd", F64, F64)
    PLAIN(AsumEx, "sss", (I)n, B, F32, (I)incx, result, F32, F32)
    PLAIN(RotEx, "ddd", (I)n, B, F64, (I)incx, C, F64, (I)incy, alpha, beta, F64, F64)
    PLAIN(RotEx, "ccs", (I)n, B, C32, (I)incx, C, C32, (I)incy, alpha, beta, F32, C32)
    PLAIN(RotEx, "ccc", (I)n, B, C32, (I)incx, C, C32, (I)incy, alpha, beta, C32, C32)
    PLAIN(RotmEx, "sss", (I)n, B, F32, (I)incx, C, F32, (I)incy, param, F32, F32)
    NARROW(RotgEx, "ddd", alpha, beta, F64, third, result, F64, F64)
    NARROW(RotmgEx, "sss", alpha, F32, third, F32, result, F32, beta, F32, param, F32, F32)
    PLAIN(DotEx, "sdd", (I)n, B, F32, (I)incx, C, F64, (I)incy, result, F64, F64)
}

static void level2(void) {
#define TIMES(SCALAR, ...) SCALAR(T, alpha), __VA_ARGS__, X, SCALAR(T, beta), Y
#define GEMV(SCALAR, FLAG) TRANSA(FLAG), (I)m, (I)n, TIMES(SCALAR, A, (I)lda)
#define GBMV(SCALAR, FLAG) TRANSA(FLAG), (I)m, (I)n, (I)kl, (I)ku, TIMES(SCALAR, A, (I)lda)
#define SYMV(SCALAR, FLAG) UPLO(FLAG), (I)n, TIMES(SCALAR, A, (I)lda)
#define SBMV(SCALAR, FLAG) UPLO(FLAG), (I)n, (I)k, TIMES(SCALAR, A, (I)lda)
#define SPMV(SCALAR, FLAG) UPLO(FLAG), (I)n, TIMES(SCALAR, A)
    ALL(BOTH, gemv, GEMV) ALL(BOTH, gbmv, GBMV)
    REAL(BOTH, symv, SYMV) COMPLEX(V2, symv, SYMV(POINTER, NUMBER)) COMPLEX(BOTH, hemv, SYMV)
    REAL(BOTH, sbmv, SBMV) COMPLEX(BOTH, hbmv, SBMV) REAL(BOTH, spmv, SPMV) COMPLEX(BOTH, hpmv, SPMV)
#define TRMV(SCALAR, FLAG) TRIANGLE(FLAG), (I)n, A, (I)lda, X
#define TBMV(SCALAR, FLAG) TRIANGLE(FLAG), (I)n, (I)k, A, (I)lda, X
#define TPMV(SCALAR, FLAG) TRIANGLE(FLAG), (I)n, A, X
    ALL(BOTH, trmv, TRMV) ALL(BOTH, trsv, TRMV) ALL(BOTH, tbmv, TBMV) ALL(BOTH, tbsv, TBMV)
    ALL(BOTH, tpmv, TPMV) ALL(BOTH, tpsv, TPMV)
#define GER(SCALAR, FLAG) (I)m, (I)n, SCALAR(T, alpha), X, Y, A, (I)lda
#define HPR(SCALAR, FLAG) UPLO(FLAG), (I)n, SCALAR(R, alpha), X, A
#define HER(SCALAR, FLAG) HPR(SCALAR, FLAG), (I)lda
#define HPR2(SCALAR, FLAG) UPLO(FLAG), (I)n, SCALAR(T, alpha), X, Y, A
#define HER2(SCALAR, FLAG) HPR2(SCALAR, FLAG), (I)lda
    REAL(BOTH, ger, GER) COMPLEX(BOTH, geru, GER) COMPLEX(BOTH, gerc, GER)
    REAL(BOTH, syr, HER) COMPLEX(V2, syr, HER(POINTER, NUMBER)) COMPLEX(BOTH, her, HER)
    REAL(BOTH, syr2, HER2) COMPLEX(V2, syr2, HER2(POINTER, NUMBER)) COMPLEX(BOTH, her2, HER2)
    REAL(BOTH, spr, HPR) COMPLEX(BOTH, hpr, HPR) REAL(BOTH, spr2, HPR2) COMPLEX(BOTH, hpr2, HPR2)
}

#define SIZES (int)transa, (int)transb, (I)m, (I)n, (I)k
#define GEMM(SCALAR, FLAG) \
    TRANSA(FLAG), FLAG("NtC", transb), (I)m, (I)n, (I)k, \
    SCALAR(T, alpha), A, (I)lda, B, (I)ldb, SCALAR(T, beta), C, (I)ldc

static void level3(void) {
#define EVERY(name, types, row) BOTH(name, types, row) XT(name, types, row(POINTER, NUMBER))
#define EXTRA(name, types, row) PLAIN(name, types, row(POINTER, NUMBER)) XT(name, types, row(POINTER, NUMBER))
#define SYMM(SCALAR, FLAG) \
    SIDE(FLAG), UPLO(FLAG), (I)m, (I)n, SCALAR(T, alpha), A, (I)lda, B, (I)ldb, SCALAR(T, beta), C, (I)ldc
#define UPDATE(FLAG, ...) UPLO(FLAG), TRANSA(FLAG), (I)n, (I)k, __VA_ARGS__, C, (I)ldc
#define SYRK(SCALAR, FLAG) UPDATE(FLAG, SCALAR(T, alpha), A, (I)lda, SCALAR(T, beta))
#define HERK(SCALAR, FLAG) UPDATE(FLAG, SCALAR(R, alpha), A, (I)lda, SCALAR(R, beta))
#define SYR2K(SCALAR, FLAG) UPDATE(FLAG, SCALAR(T, alpha), A, (I)lda, B, (I)ldb, SCALAR(T, beta))
#define HER2K(SCALAR, FLAG) UPDATE(FLAG, SCALAR(T, alpha), A, (I)lda, B, (I)ldb, SCALAR(R, beta))
#define TRSM(SCALAR, FLAG) SIDE(FLAG), TRIANGLE(FLAG), (I)m, (I)n, SCALAR(T, alpha), A, (I)lda, B, (I)ldb
    ALL(EVERY, gemm, GEMM) ALL(EVERY, symm, SYMM) COMPLEX(EVERY, hemm, SYMM)
    ALL(EVERY, syrk, SYRK) COMPLEX(EVERY, herk, HERK) ALL(EVERY, syr2k, SYR2K) COMPLEX(EVERY, her2k, HER2K)
    ALL(EXTRA, syrkx, SYR2K) COMPLEX(EXTRA, herkx, HER2K) ALL(EVERY, trsm, TRSM)
    ALL(V2, trmm, TRSM(POINTER, NUMBER), C, (I)ldc) ALL(V2, trmm, TRSM(POINTER, NUMBER), B, (I)ldb)
    ALL(XT, trmm, TRSM(POINTER, NUMBER), C, (I)ldc) ALL(OLD_ROW, trmm, TRSM(VALUE, LETTER))
    ALL(XT, spmm, (int)side, (int)uplo, (I)m, (I)n, alpha, A, B, (I)ldb, beta, C, (I)ldc)
}

static void extensions(void) {
#define STEP (long long)STRIDE
#define LISTED SIZES, alpha, As, (I)lda, Bs, (I)ldb, beta, Cs, (I)ldc, (I)count
#define STRIDED SIZES, alpha, A, (I)lda, STEP, B, (I)ldb, 0LL, beta, C, (I)ldc, STEP, (I)count
    ALL(PLAIN, gemmBatched, LISTED) ALL(PLAIN, gemmStridedBatched, STRIDED)
    COMPLEX(PLAIN, gemm3m, GEMM(POINTER, NUMBER)) PLAIN(Cgemm3mBatched, "ccc", LISTED)
    PLAIN(Cgemm3mStridedBatched, "ccc", STRIDED)
    HALF(Hgemm, "hhh", GEMM(POINTER, NUMBER)) HALF(HgemmBatched, "hhh", LISTED)
    HALF(HgemmStridedBatched, "hhh", STRIDED)

#define TYPED_GEMM(in, out) SIZES, alpha, A, in, (I)lda, B, in, (I)ldb, beta, C, out, (I)ldc
#define MIXED(types, in, out, sum) \
    PLAIN(GemmEx, types, TYPED_GEMM(in, out), sum, -1) \
    PLAIN(GemmBatchedEx, types, SIZES, alpha, As, in, (I)lda, Bs, in, (I)ldb, beta, Cs, out, (I)ldc, \
          (I)count, sum, 99) \
    PLAIN(GemmStridedBatchedEx, types, SIZES, alpha, A, in, (I)lda, STEP, B, in, (I)ldb, STEP, beta, C, out, (I)ldc, \
          STEP, (I)count, sum, -1)
    MIXED("hhh", F16, F16, SUM_F16) MIXED("hhs", F16, F16, SUM_F32) MIXED("bbs", BF16, BF16, SUM_F32)
    MIXED("hss", F16, F32, SUM_F32) MIXED("bss", BF16, F32, SUM_F32) MIXED("sss", F32, F32, SUM_F32_PEDANTIC)
    MIXED("ccc", C32, C32, SUM_TF32) MIXED("zzz", C64, C64, SUM_F64) MIXED("ddd", F64, F64, F64)
    PLAIN(GemmEx, "qii", 1, 0, (I)4, (I)4, (I)4, alpha, A, I8, (I)lda, B, I8, (I)8, beta, C, I32, (I)4, SUM_I32, -1)
    PLAIN(GemmEx, "sds", TYPED_GEMM(F32, F64), SUM_F32, -1) PLAIN(GemmEx, "ssd", TYPED_GEMM(F32, F32), SUM_F64, -1)
    PLAIN(GemmEx, "sss", TYPED_GEMM(F32, F32), 1000, -1) PLAIN(GemmEx, "sss", TYPED_GEMM(1000, F32), SUM_F32, -1)
    PLAIN(SgemmEx, "hss", TYPED_GEMM(F16, F32)) PLAIN(SgemmEx, "bbs", TYPED_GEMM(BF16, BF16))
    PLAIN(CgemmEx, "ccc", TYPED_GEMM(C32, C32)) PLAIN(Cgemm3mEx, "ccc", TYPED_GEMM(C32, C32))
#define TYPED_RANK(name) \
    PLAIN(name, "ccc", (int)uplo, (int)transa, (I)n, (I)k, alpha, A, C32, (I)lda, beta, C, C32, (I)ldc)
    TYPED_RANK(CsyrkEx) TYPED_RANK(Csyrk3mEx) TYPED_RANK(CherkEx) TYPED_RANK(Cherk3mEx)

#define TWO(Type, first, second) ((void *)(Type[]){first, second})
#define GROUPS TWO(int, 0, transa), TWO(int, transb, 1), TWO(I, m, 2), TWO(I, 3, n), TWO(I, k, 5)
#define GROUP_SIZES (I)(count < 2 ? count : 2), TWO(I, 2, 1)
    REAL(PLAIN, gemmGroupedBatched, GROUPS, param, As, TWO(I, lda, 8), Bs, TWO(I, 7, ldb), (void *)((T *)param + 2), Cs,
         TWO(I, ldc, 6), GROUP_SIZES)
    PLAIN(GemmGroupedBatchedEx, "bbs", GROUPS, param, As, BF16, TWO(I, lda, 8), Bs, BF16, TWO(I, 7, ldb),
          (void *)((float *)param + 2), Cs, BF16, TWO(I, ldc, 6), GROUP_SIZES, SUM_F32)

#define LISTED_GEMV (int)transa, (I)m, (I)n, alpha, As, (I)lda, Bs, (I)incx, beta, Cs, (I)incy, (I)count
#define STRIDED_GEMV (int)transa, (I)m, (I)n, alpha, A, (I)lda, STEP, X, STEP, beta, Y, STEP, (I)count
#define HALF_GEMV(prefix, types) \
    HALF(prefix##gemvBatched, types, LISTED_GEMV) HALF(prefix##gemvStridedBatched, types, STRIDED_GEMV)
    ALL(PLAIN, gemvBatched, LISTED_GEMV) ALL(PLAIN, gemvStridedBatched, STRIDED_GEMV)
    HALF_GEMV(HSH, "hhs") HALF_GEMV(HSS, "hss") HALF_GEMV(TST, "bbs") HALF_GEMV(TSS, "bss")
    ALL(PLAIN, trsmBatched, (int)side, TRIANGLE(NUMBER), (I)m, (I)n, alpha, As, (I)lda, Bs, (I)ldb, (I)count)

    ALL(PLAIN, geam, (int)transa, (int)transb, (I)m, (I)n, alpha, A, (I)lda, beta, B, (I)ldb, C, (I)ldc)
    PLAIN(Sgeam, "sss", (int)transa, (int)transb, (I)m, (I)n, alpha, C, (I)6, beta, B, (I)ldb, C, (I)ldc)
    PLAIN(Sgeam, "sss", (int)transa, (int)transb, (I)m, (I)n, alpha, A, (I)lda, beta, C, (I)6, C, (I)ldc)
    ALL(PLAIN, dgmm, (int)side, (I)m, (I)n, A, (I)lda, X, C, (I)ldc)
    PLAIN(Sdgmm, "sss", (int)side, (I)m, (I)n, C, (I)6, X, C, (I)6)
    ALL(NARROW, tpttr, (int)uplo, (int)n, A, C, (int)ldc) ALL(NARROW, trttp, (int)uplo, (int)n, A, (int)lda, C)
}

/* The other end of each copy is the pristine data on the host, or room for it. */
static void copies(void) {
#define COPY(name, ...) \
    WIDTHS(CALL, cublas##name, "sss", __VA_ARGS__) WIDTHS(CALL, cublas##name##Async, "sss", __VA_ARGS__, NULL)
    COPY(SetVector, (I)n, (I)(4 * k), (void *)fresh.matrices[0], (I)incx, Y)
    COPY(SetMatrix, (I)m, (I)n, (I)(4 * k), (void *)fresh.matrices[0], (I)lda, C, (I)ldc)
    COPY(GetVector, (I)(n < 2 ? n : 2), (I)4, X, (void *)host.parameters, (I)incy)
    COPY(GetMatrix, (I)(m < 3 ? m : 3), (I)(n < 2 ? n : 2), (I)4, A, (I)lda, (void *)host.parameters, (I)(ldc / 2))
}

#define SHOW(name, ...) printf(#name "(" #__VA_ARGS__ ") %d\n", STATUS(cublas##name, __VA_ARGS__));
#define SETTING(name, ...) \
    for (int values[] = {__VA_ARGS__}, index = 0, value = -7; index < sizeof values / sizeof *values; index++) { \
        int set = STATUS(cublasSet##name, own_handle, values[index]); \
        int got = STATUS(cublasGet##name, own_handle, (void *)&value); \
        printf("Set" #name " %d: %d, Get: %d %d\n", values[index], set, got, value); \
    } \
    SHOW(Set##name, NULL, 0) SHOW(Get##name, NULL, (void *)&status)

static void management(void) {
    SETTING(PointerMode_v2, 1, 2, 0) SETTING(AtomicsMode, 1, 2, 0) SETTING(SmCountTarget, 2, -1, 0)
    SETTING(MathMode, 1, 2, 3, 12, 19, 32, -1, 0)
    SETTING(EmulationStrategy, 1, 2, 3, 0)
    SHOW(GetMathMode, own_handle, NULL) SHOW(GetPointerMode_v2, own_handle, NULL)
    SHOW(GetSmCountTarget, own_handle, NULL)
    SHOW(SetWorkspace_v2, own_handle, (char *)device + 8, (size_t)256)
    SHOW(SetWorkspace_v2, own_handle, NULL, (size_t)0)
    SHOW(SetStream_v2, own_handle, NULL) SHOW(SetStream_v2, NULL, NULL) SHOW(GetStream_v2, own_handle, (void *)&seen)
    SHOW(GetVersion_v2, NULL, &status) SHOW(GetVersion_v2, own_handle, NULL) SHOW(GetProperty, 3, &status)
    SHOW(Destroy_v2, NULL) SHOW(Alloc, 0, 4, (void *)&seen) SHOW(Alloc, 4, -1, (void *)&seen) SHOW(Free, NULL)
    SHOW(XtSetBlockDim, own_xt, 0) SHOW(XtGetBlockDim, own_xt, &status) printf("block %d\n", status);
    SHOW(XtSetPinningMemMode, own_xt, 2) SHOW(XtDeviceSelect, own_xt, 0, &status)
    /* cuSOLVER transposes with a null beta. */
    float square[] = {1, 2, 3, 4}, *in = (void *)device->matrices[0], *out = (void *)device->matrices[2];
    SHOW(SetVector, 4, 4, &square[0], 1, in, 1) SHOW(SetVector, 4, 4, &square[0], 1, out, 1)
    SHOW(Sgeam, own_handle, 2, 2, 2, 2, &square[1], in, 2, NULL, in, 2, out, 2)
    SHOW(GetVector, 4, 4, out, 1, &square[0], 1)
    printf("%g %g %g %g\n", square[0], square[1], square[2], square[3]);
    SHOW(SetMatrix, 5, 4, 4, (void *)&fresh, 2, (void *)device, 8)
    for (int code = 0; code <= 17; code++) printf("%d %s\n", code, CALL(const char *, cublasGetStatusName, code));
}

int main(int count, char **words) {
    filter = count > 1 ? words[1] : "", verbose = count > 2;
    int first_gpu = 0;
    /* A crash then shows where it was. */
    setvbuf(stdout, NULL, _IOLBF, 0);
    if (STATUS(cublasInit) || STATUS(cublasCreate_v2, (void *)&own_handle) || STATUS(cublasXtCreate, (void *)&own_xt) ||
        STATUS(cublasXtDeviceSelect, own_xt, 1, &first_gpu) || STATUS(cublasXtSetBlockDim, own_xt, 64) ||
        STATUS(cublasAlloc, 1, (int)sizeof(Memory), (void *)&device)) {
        return puts("cuBLAS did not start");
    }
    level1(), level2(), level3(), extensions(), copies();
    if (*filter == 0) management();
    return STATUS(cublasFree, device) || STATUS(cublasXtDestroy, own_xt) || STATUS(cublasDestroy_v2, own_handle) ||
           STATUS(cublasShutdown);
}
