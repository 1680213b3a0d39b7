/* Programs that use cuBLAS on the CPU, where the device's pointers are the host's. The argument picks one. */

#include <assert.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "interface.h"

static cublasHandle_t handle;

/* Some calls that warpblas serves and some that it cannot. It prints the statuses of those. */
static void mixture(void) {
    float two = 2, x[] = {1, 2, 3}, dot = 0, *none = NULL;
    int mode = 0;
    assert(STATUS(cublasCreate_v2, &handle) == 0 && STATUS(cublasSetMathMode, handle, 3) == 0);
    assert(STATUS(cublasGetMathMode, handle, &mode) == 0 && mode == 3);
    assert(STATUS(cublasSscal_v2, handle, 3, &two, &x[0], 1) == 0);
    assert(STATUS(cublasSdot_v2, handle, 3, &x[0], 1, &x[0], 1, &dot) == 0 && dot == 56);
    for (int turn = 0; turn < 2; turn++) printf("%d\n", STATUS(cublasSgetrfBatched, handle, 4, none, 5, none, none, 6));
    printf("%d\n", STATUS(cublasGemmStridedBatchedEx, handle, 0, 0, 1, 1, 1, &two, none, 28, 1, 1LL, none, 28, 1,
                          1LL, &two, none, F32, 1, 1LL << 40, 2, SUM_F32, -1));
    printf("%d\n", STATUS(cublasSgemm_v2, handle, 0, 0, -1, 1, 1, &two, none, 1, none, 1, &two, none, 1));
    assert(STATUS(cublasGetVersion_v2, handle, &mode) == 0);
    printf("version %d\n", mode);
    assert(STATUS(cublasDestroy_v2, handle) == 0);
}

/* As Python loads it. */
static void loaded_locally(void) {
    assert(dlopen("libcublas.so.13", RTLD_NOW | RTLD_LOCAL));
    mixture();
}

/* The other library would crash on a handle that was made before it came. */
static void loaded_late(void) {
    float *none = NULL;
    assert(STATUS(cublasCreate_v2, &handle) == 0 && dlopen("libcublas.so.13", RTLD_NOW));
    assert(STATUS(cublasSgetrfBatched, handle, 4, none, 5, none, none, 6) == 15);
    assert(STATUS(cublasDestroy_v2, handle) == 0);
}

static void null_pointers(void) {
    float one = 1, x[] = {1}, *none = NULL;
    assert(STATUS(cublasCreate_v2, none) == 7 && STATUS(cublasCreate_v2, &handle) == 0);
    for (int mode = 0; mode < 2; mode++) {
        assert(STATUS(cublasSetPointerMode_v2, handle, mode) == 0);
        assert(STATUS(cublasSscal_v2, handle, 1, none, &x[0], 1) == 7);
        assert(STATUS(cublasSdot_v2, handle, 1, &x[0], 1, &x[0], 1, none) == 7);
        assert(STATUS(cublasHgemm, handle, 0, 0, 1, 1, 1, &one, &x[0], 1, &x[0], 1, none, &x[0], 1) == 7);
        assert(STATUS(cublasSgemm_v2, handle, 0, 0, 1, 1, 1, &one, &x[0], 1, &x[0], 1, &one, none, 1) == 7);
        assert(STATUS(cublasHgemm, handle, 0, 0, 1, 1, 0, &x[0], none, 1, none, 1, &x[0], none, 1) == 7);
    }
    assert(x[0] == 1 && STATUS(cublasDestroy_v2, handle) == 0);
    assert(STATUS(cublasSscal_v2, handle, 1, &one, &x[0], 1) == 1 && STATUS(cublasDestroy_v2, handle) == 1);
}

static void *work(void *unused) {
    for (int turn = 0; turn < 200; turn++) {
        cublasHandle_t own;
        float factor = turn, x = 3, dot = 0;
        assert(STATUS(cublasCreate_v2, &own) == 0 && STATUS(cublasSscal_v2, own, 1, &factor, &x, 1) == 0);
        assert(STATUS(cublasSdot_v2, handle, 1, &x, 1, &x, 1, &dot) == 0 && dot == 9 * turn * turn);
        assert(STATUS(cublasDestroy_v2, own) == 0);
    }
    return NULL;
}

static void threads(void) {
    pthread_t threads[4];
    assert(STATUS(cublasCreate_v2, &handle) == 0);
    for (int index = 0; index < 4; index++) assert(pthread_create(&threads[index], NULL, work, NULL) == 0);
    for (int index = 0; index < 4; index++) assert(pthread_join(threads[index], NULL) == 0);
}

/* Prints whether a column of a product has the same bits when it is computed alone. */
static void one_column(void) {
    enum { N = 24, K = 700 };
    static float a[K * N], all[N * N], one[N];
    float alpha = 1, beta = 0;
    for (int index = 0; index < K * N; index++) a[index] = 1.0f / (1 + index % 97) - 0.05f;
    assert(STATUS(cublasCreate_v2, &handle) == 0);
    assert(STATUS(cublasSgemm_v2, handle, 1, 0, N, N, K, &alpha, &a[0], K, &a[0], K, &beta, &all[0], N) == 0);
    assert(STATUS(cublasSgemm_v2, handle, 1, 0, N, 1, K, &alpha, &a[0], K, &a[0], K, &beta, &one[0], N) == 0);
    puts(memcmp(all, one, sizeof one) == 0 ? "same" : "different");
}

static void create(void) { printf("%d\n", STATUS(cublasCreate_v2, &handle)); }

static void nothing(void) {}

int main(int count, char **words) {
#define CASE(name) if (strcmp(words[1], #name) == 0) return name(), 0;
    CASE(mixture) CASE(loaded_locally) CASE(loaded_late) CASE(null_pointers) CASE(threads)
    CASE(one_column) CASE(create) CASE(nothing)
    return 2;
}
