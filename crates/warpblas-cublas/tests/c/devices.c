/* Programs that use more of cuBLAS than the stand-in has, most of them on any device. The argument picks one. */

#include <assert.h>
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "interface.h"

static cublasHandle_t handle;

/* On the CPU. A list on the host is checked to its end before the first product. */
static void null_in_a_group(void) {
    float one = 1, x = 3, c = 5, *inputs[] = {&x, &x}, *outputs[] = {&c, NULL};
    int plain = 0, size = 1, count = 2;
    assert(STATUS(cublasCreate_v2, &handle) == 0);
    assert(STATUS(cublasSgemmGroupedBatched, handle, &plain, &plain, &size, &size, &size, &one, &inputs[0], &size,
                  &inputs[0], &size, &one, &outputs[0], &size, 1, &count) == 7);
    assert(c == 5);
}

/* So many copies of a value, on the device. */
static float *uploaded(int len, float value) {
    float *on_host = malloc(len * sizeof value), *on_device;
    for (int index = 0; index < len; index++) on_host[index] = value;
    assert(STATUS(cublasAlloc, len, 4, &on_device) == 0);
    assert(STATUS(cublasSetVector, len, 4, on_host, 1, on_device, 1) == 0);
    return free(on_host), on_device;
}

/* Whether each row of a square matrix on the device is `first`, plus `step` for each row above it. */
static int has_rows(int order, float *on_device, float first, float step) {
    float *on_host = malloc(order * order * sizeof first);
    int holds = STATUS(cublasGetVector, order * order, 4, on_device, 1, on_host, 1) == 0;
    for (int index = 0; index < order * order; index++) holds &= on_host[index] == first + step * (index % order);
    return free(on_host), holds;
}

/* PyTorch has no table for a batch of empty matrices. A table is needed only if its matrices are used. */
static void null_tables(void) {
    float zero = 0, one = 1, *c = uploaded(1, 5), **table, **none = NULL;
    assert(STATUS(cublasAlloc, 1, 8, &table) == 0 && STATUS(cublasSetVector, 1, 8, &c, 1, table, 1) == 0);
    assert(STATUS(cublasCreate_v2, &handle) == 0);
    for (int m = 0; m < 2; m++) {
        assert(STATUS(cublasStrsmBatched, handle, 0, 0, 0, 0, m, 1 - m, &one, none, 1, none, 1, 3) == 0);
        assert(STATUS(cublasSgemmBatched, handle, 0, 0, m, 1 - m, 1, &one, none, 1, none, 1, &one, none, 1, 3) == 0);
        assert(STATUS(cublasSgemvBatched, handle, 0, m, 1 - m, &one, none, 1, none, 1, &one, none, 1, 3) == 0);
    }
    assert(STATUS(cublasStrsmBatched, handle, 0, 0, 0, 0, 1, 1, &one, none, 1, table, 1, 1) == 7);
    assert(STATUS(cublasStrsmBatched, handle, 0, 0, 0, 0, 1, 1, &zero, none, 1, none, 1, 1) == 7);
    assert(STATUS(cublasSgemmBatched, handle, 0, 0, 1, 1, 1, &one, none, 1, none, 1, &one, table, 1, 1) == 7);
    for (int k = 0; k < 2; k++) {
        float two = 2, *alpha = k ? &zero : &one;
        assert(STATUS(cublasSgemmBatched, handle, 0, 0, 1, 1, k, alpha, none, 1, none, 1, &two, table, 1, 1) == 0);
    }
    assert(has_rows(1, c, 20, 0));
    assert(STATUS(cublasStrsmBatched, handle, 0, 0, 0, 0, 1, 1, &zero, none, 1, table, 1, 1) == 0);
    assert(has_rows(1, c, 0, 0));
}

enum { PAIR = 2, LD = 72, ROOM = LD * LD };
static float *pair_on_device, pair[PAIR][ROOM];

/* A table of two matrices that have no special structure, but that the second has only zeros in its column 2. */
static float **new_pair(void) {
    float **table, *places[PAIR];
    for (int index = 0; index < ROOM; index++) {
        int row = index % LD, col = index / LD;
        pair[0][index] = (row * 7 + col * col * 3) % 5 - 2 + ((row ^ 1) == col ? 50 : 0);
        pair[1][index] = col == 2 ? 0 : pair[0][index];
    }
    places[0] = pair_on_device = uploaded(PAIR * ROOM, 0), places[1] = places[0] + ROOM;
    assert(STATUS(cublasSetVector, PAIR * ROOM, 4, &pair[0][0], 1, places[0], 1) == 0);
    assert(STATUS(cublasAlloc, PAIR, 8, &table) == 0 && STATUS(cublasSetVector, PAIR, 8, &places[0], 1, table, 1) == 0);
    return table;
}

/* Element `[row, col]` of the first matrix of the last pair, as it is now. */
static float now(int row, int col) {
    float value;
    return assert(STATUS(cublasGetVector, 1, 4, pair_on_device + row + col * LD, 1, &value, 1) == 0), value;
}

static int is_near(float value, float expected) { return value - expected < 1e-4 && expected - value < 1e-4; }

/* Whether the statuses blame only that column. It then spoils them for the next call. */
static int blames_the_column(int *infos) {
    int got[PAIR], spoiled[] = {-1, -1};
    assert(STATUS(cublasGetVector, PAIR, 4, infos, 1, &got[0], 1) == 0);
    assert(STATUS(cublasSetVector, PAIR, 4, &spoiled[0], 1, infos, 1) == 0);
    return got[0] == 0 && got[1] == 3;
}

/* The right-hand sides are the matrix's own columns, so the solutions are those of the identity. */
static void factorisations_of_order(int n) {
    int info = -1, *infos = (int *)uploaded(PAIR, 1), *pivots = (int *)uploaded(PAIR * n, 0), *no_infos = NULL;
    float **a = new_pair(), **c = new_pair(), **none = NULL;
    assert(STATUS(cublasSgetrfBatched, handle, n, a, LD, pivots, infos, PAIR) == 0 && blames_the_column(infos));
    assert(STATUS(cublasSgetrsBatched, handle, 0, n, 3, a, LD, pivots, c, LD, &info, PAIR) == 0 && info == 0);
    for (int row = 0; row < n; row++) assert(is_near(now(row, 2), row == 2));

    for (int turn = 0; turn < (n <= 32 ? 2 : 1); turn++) {
        float **unfactored = new_pair(), product = 0;
        c = new_pair();
        if (turn == 0) assert(STATUS(cublasSgetriBatched, handle, n, a, LD, pivots, c, LD, infos, PAIR) == 0);
        if (turn == 1) assert(STATUS(cublasSmatinvBatched, handle, n, unfactored, LD, c, LD, infos, PAIR) == 0);
        for (int k = 0; k < n; k++) product += pair[0][1 + k * LD] * now(k, 1);
        assert(is_near(product, 1) && blames_the_column(infos));
    }

    for (int turn = 0; turn < 2; turn++) {
        a = new_pair(), c = new_pair(), info = -1;
        assert(STATUS(cublasSgelsBatched, handle, 0, n + 2, n, 3, a, LD, c, LD, &info, turn ? no_infos : infos, PAIR) == 0);
        for (int row = 0; row < n; row++) assert(is_near(now(row, 2), row == 2));
        assert(info == 0 && (turn || blames_the_column(infos)));
    }

    /* The last column of R is as long as that of the matrix. */
    float before = 0, after = 0;
    c = new_pair(), a = new_pair(), info = -1;
    assert(STATUS(cublasSgeqrfBatched, handle, n + 2, n, a, LD, c, &info, PAIR) == 0 && info == 0);
    for (int row = 0; row < n + 2; row++) before += pair[0][row + (n - 1) * LD] * pair[0][row + (n - 1) * LD];
    for (int row = 0; row < n; row++) after += now(row, n - 1) * now(row, n - 1);
    assert(is_near(after / before, 1));

    assert(STATUS(cublasSgetrfBatched, handle, n, a, n - 1, pivots, infos, PAIR) == 7);
    assert(STATUS(cublasSgetrfBatched, handle, n, none, LD, pivots, infos, PAIR) == 7);
    assert(STATUS(cublasSgetrfBatched, handle, n, none, LD, no_infos, no_infos, 0) == 0);
    assert(STATUS(cublasSgeqrfBatched, handle, 0, n, none, LD, none, &info, PAIR) == 0);
    assert(STATUS(cublasSgelsBatched, handle, 0, n - 1, n, 3, a, LD, c, LD, &info, infos, PAIR) == 15);
}

static void factorisations(void) {
    assert(STATUS(cublasCreate_v2, &handle) == 0);
    factorisations_of_order(4), factorisations_of_order(70);
}

/* trmm into another matrix, with alpha on either side. With a zero there, its inputs may be nowhere. */
static void trmm_of_order(int n) {
    float *ones = uploaded(n * n, 1), *c = uploaded(n * n, 7), *nowhere = (float *)4096;
    assert(STATUS(cublasCreate_v2, &handle) == 0);
    for (int on_device = 0; on_device < 2; on_device++) {
        assert(STATUS(cublasSetPointerMode_v2, handle, on_device) == 0);
        for (float value = 2; value >= 0; value -= 2) {
            float *alpha = on_device ? uploaded(1, value) : &value, *input = value ? ones : nowhere;
            assert(STATUS(cublasStrmm_v2, handle, 0, 0, 0, 1, n, n, alpha, input, n, input, n, c, n) == 0);
            assert(has_rows(n, c, value, value));
        }
    }
}

static void trmm(void) { trmm_of_order(40); }

static void xt_without_inputs(void) {
    float zero = 0, two = 2, c[] = {1, 2, 3, 4}, *nowhere = (float *)4096;
    cublasXtHandle_t xt;
    size_t n = 2;
    assert(STATUS(cublasXtCreate, &xt) == 0);
    assert(STATUS(cublasXtSgemm, xt, 0, 0, n, n, n, &zero, nowhere, n, nowhere, n, &two, &c[0], n) == 0);
    assert(STATUS(cublasXtSspmm, xt, 0, 0, n, n, &zero, nowhere, nowhere, n, &two, &c[0], n) == 0 && c[3] == 16);
    assert(STATUS(cublasXtStrmm, xt, 0, 0, 0, 0, n, n, &zero, nowhere, n, nowhere, n, &c[0], n) == 0 && c[3] == 0);
}

/* A kernel's fault stops the context, and every later call says so. */
static void fault(void) {
    float two = 2, sum, *x = uploaded(1, 1);
    assert(STATUS(cublasCreate_v2, &handle) == 0 && STATUS(cublasSscal_v2, handle, 1, &two, (float *)4096, 1) == 0);
    assert(STATUS(cublasSasum_v2, handle, 1, x, 1, &sum) == 13 && STATUS(cublasSscal_v2, handle, 1, &two, x, 1) == 13);
    assert(STATUS(cublasDestroy_v2, handle) == 0);
}

#define DRIVER(name, ...) \
    assert(((int (*)(SCAN(TYPES(__VA_ARGS__))))dlsym(dlopen("libcuda.so.1", RTLD_NOW), #name))(__VA_ARGS__) == 0)

/* What `cudaDeviceReset` does to the process's own context, between products on a thread that has no context. */
static void resets(void) {
    enum { N = 300 };
    static float ones[N * N], c[N * N];
    for (int index = 0; index < N * N; index++) ones[index] = 1;
    cublasXtHandle_t xt;
    float zero = 0;
    size_t n = N;
    int gpu = 0;
    assert(STATUS(cublasXtCreate, &xt) == 0 && STATUS(cublasXtDeviceSelect, xt, 1, &gpu) == 0);
    for (float alpha = 1; alpha <= 2; alpha++) {
        assert(STATUS(cublasXtSgemm, xt, 0, 0, n, n, n, &alpha, &ones[0], n, &ones[0], n, &zero, &c[0], n) == 0);
        assert(c[0] == alpha * N && c[N * N - 1] == alpha * N);
        trmm_of_order(2048);
        DRIVER(cuDevicePrimaryCtxReset_v2, gpu);
    }
}

/* Each context ends with a handle that has had a large workspace, and none may keep that. */
static void contexts(void) {
    size_t free_bytes[3], all;
    DRIVER(cuInit, 0);
    for (int turn = 0; turn < 3; turn++) {
        void *context;
        DRIVER(cuCtxCreate_v2, &context, 0, 0);
        DRIVER(cuMemGetInfo_v2, &free_bytes[turn], &all);
        if (turn < 2) trmm_of_order(2048);
        DRIVER(cuCtxDestroy_v2, context);
    }
    assert(free_bytes[2] + (16 << 20) > free_bytes[1]);
}

int main(int count, char **words) {
#define CASE(name) if (strcmp(words[1], #name) == 0) return name(), 0;
    CASE(null_in_a_group) CASE(null_tables) CASE(factorisations) CASE(trmm) CASE(xt_without_inputs)
    CASE(fault) CASE(resets) CASE(contexts)
    return 2;
}
