/* What a program may expect of cuBLAS on a real GPU, beside work of its own. The argument picks a case. */

#include <assert.h>
#include <dlfcn.h>
#include <string.h>
#include <unistd.h>

#include "interface.h"

#define DRIVER_STATUS(name, ...) \
    ((int (*)(__VA_OPT__(SCAN(TYPES(__VA_ARGS__)))))dlsym(dlopen("libcuda.so.1", RTLD_NOW), #name))(__VA_ARGS__)
#define DRIVER(...) assert(DRIVER_STATUS(__VA_ARGS__) == 0)
#define BLAS(...) assert(STATUS(__VA_ARGS__) == 0)

enum { MIB = 1 << 20, ORDER = 4096, ONE_BITS = 0x3f800000, NOT_READY = 600, KERNEL_NODE = 0, MEMSET_NODE = 2 };

static cublasHandle_t handle;
static void *stream;
static float *ones, *c, one = 1, zero = 0;

/* `count_to` takes as long as it is told to. `copy_early` reads a word before it waits for the kernel ahead. */
static const char KERNELS[] =
    ".version 8.0\n.target sm_90\n.address_size 64\n"
    ".entry count_to(.param .u64 cycles, .param .u64 unused) { .reg .u64 %end, %now; .reg .pred %more;\n"
    "  ld.param.u64 %end, [cycles]; mov.u64 %now, %clock64; add.u64 %end, %end, %now;\n"
    "  again: mov.u64 %now, %clock64; setp.lt.u64 %more, %now, %end; @%more bra again; }\n"
    ".entry copy_early(.param .u64 from, .param .u64 to) { .reg .u64 %at; .reg .u32 %word;\n"
    "  ld.param.u64 %at, [from]; ld.relaxed.gpu.u32 %word, [%at]; griddepcontrol.wait;\n"
    "  ld.param.u64 %at, [to]; st.u32 [%at], %word; }\n";

static void *kernel(const char *name) {
    void *module, *function;
    DRIVER(cuModuleLoadData, &module, &KERNELS[0]);
    DRIVER(cuModuleGetFunction, &function, module, name);
    return function;
}

static void launch(void *function, void *on, uint64_t first, uint64_t second, int starts_early) {
    struct { unsigned id, padding; int value[16]; } __attribute__((aligned(8))) early = {6, 0, {1}};
    struct { unsigned sizes[7]; void *stream, *attributes; unsigned count; } config = {
        {1, 1, 1, 1, 1, 1, 0}, on, &early, starts_early};
    void *arguments[] = {&first, &second};
    DRIVER(cuLaunchKernelEx, &config, function, &arguments[0], NULL);
}

static float *filled(size_t len, unsigned bits) {
    float *memory;
    DRIVER(cuMemAlloc_v2, &memory, 4 * len);
    DRIVER(cuMemsetD32_v2, memory, bits, len);
    DRIVER(cuCtxSynchronize);
    return memory;
}

static float value_at(float *place) {
    float value;
    DRIVER(cuCtxSynchronize);
    DRIVER(cuMemcpyDtoH_v2, &value, place, sizeof value);
    return value;
}

static long free_mebibytes(void) {
    size_t free_bytes, all;
    DRIVER(cuCtxSynchronize);
    DRIVER(cuMemGetInfo_v2, &free_bytes, &all);
    return free_bytes / MIB;
}

/* Whether that much is free within a few seconds. The driver tells of a graph's end on a thread of its own. */
static int becomes_free(long mebibytes) {
    for (int turn = 0; turn < 300 && free_mebibytes() < mebibytes; turn++) usleep(10000);
    return free_mebibytes() >= mebibytes;
}

static void sgemm(int n) { BLAS(cublasSgemm_v2, handle, 0, 0, n, n, n, &one, ones, n, ones, n, &zero, c, n); }

static void odd_bf16_gemm(int n) {
    BLAS(cublasGemmEx, handle, 0, 0, n - 1, n - 1, n - 1, &one, ones, BF16, n - 1, ones, BF16, n - 1, &zero, c, BF16,
         n - 1, SUM_F32, -1);
}

static void half_dot(int n) {
    BLAS(cublasSetPointerMode_v2, handle, 1);
    BLAS(cublasDotEx, handle, n, ones, F16, 1, ones, F16, 1, c, F16, F32);
    BLAS(cublasSetPointerMode_v2, handle, 0);
}

static void two_axpys(int n) {
    for (int turn = 0; turn < 2; turn++) BLAS(cublasSaxpy_v2, handle, n, &one, ones, 1, c, 1);
}

static void *captured(void (*calls)(int), int n) {
    void *graph;
    DRIVER(cuStreamBeginCapture_v2, stream, 0);
    calls(n);
    DRIVER(cuStreamEndCapture, stream, &graph);
    return graph;
}

/* Only the executable is left of the graph. */
static void *executable_sgemm(int n) {
    void *graph = captured(sgemm, n), *executable;
    DRIVER(cuGraphInstantiateWithFlags, &executable, graph, 0ul);
    DRIVER(cuGraphDestroy, graph);
    return executable;
}

static void replay_sgemm(void *executable, int n) {
    DRIVER(cuMemsetD32Async, c, 0, (size_t)n * n, stream);
    DRIVER(cuGraphLaunch, executable, stream);
    assert(value_at(c) == n && value_at(c + n * n - 1) == n);
}

/* Loads the kernels, which take memory too, and then gives the pool's workspace back. */
static long free_after_warming_up(void) {
    cublasHandle_t other;
    sgemm(ORDER), sgemm(ORDER / 2);
    DRIVER(cuCtxSynchronize);
    BLAS(cublasCreate_v2, &other);
    BLAS(cublasDestroy_v2, other);
    return free_mebibytes();
}

static void offer_workspace(void) { BLAS(cublasSetWorkspace_v2, handle, filled(8 * MIB, 0), (size_t)32 * MIB); }

static void graphs_are_plain(void) {
    void (*calls[])(int) = {sgemm, odd_bf16_gemm, half_dot, two_axpys};
    for (int offered = 0; offered < 2; offered++, offer_workspace()) {
        for (int index = 0; index < 4; index++) {
            void *graph = captured(calls[index], ORDER), *nodes[64], *ends[64], *parent, *child;
            size_t count = 64, edges = 64;
            DRIVER(cuGraphGetNodes, graph, &nodes[0], &count);
            for (int node = 0, type; node < count; node++) {
                DRIVER(cuGraphNodeGetType, nodes[node], &type);
                assert(type == KERNEL_NODE || type == MEMSET_NODE);
            }
            /* This fails if an edge is programmatic. */
            DRIVER(cuGraphGetEdges, graph, &nodes[0], &ends[0], &edges);
            assert(count > 1 && edges == count - 1);
            DRIVER(cuGraphCreate, &parent, 0);
            DRIVER(cuGraphAddChildGraphNode, &child, parent, NULL, 0ul, graph);
        }
    }
}

/* A product of ORDER takes 192 MiB, and one of half that order 48. */
static void graphs_of_one_workspace_share_memory(void) {
    offer_workspace();
    long before = free_after_warming_up();
    void *small = executable_sgemm(ORDER / 2), *large[4];
    for (int index = 0; index < 4; index++) large[index] = executable_sgemm(ORDER);
    long held = before - free_mebibytes();
    assert(held >= 192 && held < 192 + 40);
    for (int index = 0; index < 4; index++) {
        replay_sgemm(large[index], ORDER);
        DRIVER(cuGraphExecDestroy, large[index]);
    }
    usleep(200000);
    replay_sgemm(small, ORDER / 2);
    /* Its last launch is still to run when it is destroyed. */
    launch(kernel("count_to"), stream, 200000000, 0, 0);
    DRIVER(cuMemsetD32Async, c, 0, 1ul, stream);
    DRIVER(cuGraphLaunch, small, stream);
    DRIVER(cuGraphExecDestroy, small);
    assert(value_at(c) == ORDER / 2 && becomes_free(before - 32));
}

static void graphs_with_no_workspace_share_nothing(void) {
    long before = free_after_warming_up();
    void *graph = captured(sgemm, ORDER), *other = executable_sgemm(ORDER), *parent, *child, *nested;
    assert(before - free_mebibytes() >= 2 * 192);
    DRIVER(cuGraphCreate, &parent, 0);
    DRIVER(cuGraphAddChildGraphNode, &child, parent, NULL, 0ul, graph);
    DRIVER(cuGraphInstantiateWithFlags, &nested, parent, 0ul);
    DRIVER(cuGraphDestroy, graph), DRIVER(cuGraphDestroy, parent), DRIVER(cuGraphExecDestroy, other);
    assert(becomes_free(before - 192 - 32));
    replay_sgemm(nested, ORDER);
    DRIVER(cuGraphExecDestroy, nested);
    assert(becomes_free(before - 32));
}

static void a_replay_needs_no_memory(void) {
    void *executable = executable_sgemm(ORDER), *memory;
    for (size_t bytes = 1ul << 36; bytes >= 64 * MIB; bytes /= 2) {
        while (DRIVER_STATUS(cuMemAlloc_v2, &memory, bytes) == 0) {}
    }
    replay_sgemm(executable, ORDER);
}

static void idle_workspace_yields_to_the_program(void) {
    long before = free_after_warming_up();
    void *memory;
    sgemm(ORDER);
    assert(before - free_mebibytes() >= 192);
    DRIVER(cuMemAlloc_v2, &memory, (size_t)(before - 64) * MIB);
}

/* Under WARPBLAS_WORKSPACE=64MiB. */
static void workspace_keeps_to_its_limit(void) {
    long before = free_after_warming_up();
    sgemm(ORDER);
    assert(value_at(c) == ORDER && before - free_mebibytes() <= 64);
    before = free_mebibytes();
    replay_sgemm(executable_sgemm(ORDER), ORDER);
    assert(before - free_mebibytes() <= 64 + 16);
}

static void destroying_waits_and_spoils_no_capture(void) {
    void *capturing, *graph;
    two_axpys(32);
    DRIVER(cuStreamCreate, &capturing, 1);
    DRIVER(cuStreamBeginCapture_v2, capturing, 2);
    launch(kernel("count_to"), stream, 400000000, 0, 0);
    two_axpys(32);
    assert(DRIVER_STATUS(cuStreamQuery, stream) == NOT_READY);
    BLAS(cublasDestroy_v2, handle);
    DRIVER(cuStreamQuery, stream);
    DRIVER(cuStreamEndCapture, capturing, &graph);
}

/* Another library's kernel may read, before its own wait, whatever the call just ahead of it does not write. */
static void earlier_calls_have_ended_when_a_kernel_starts_early(void) {
    void *delay = kernel("count_to"), *copy = kernel("copy_early");
    float *other = filled(MIB, 0), *seen = filled(1, 0), *last = c + ORDER * ORDER - 1;
    for (int turn = 0; turn < 20; turn++) {
        DRIVER(cuMemsetD32Async, last, 0, 1ul, stream);
        launch(delay, stream, 2000000, 0, 0);
        sgemm(ORDER);
        if (turn % 2) {
            BLAS(cublasSscal_v2, handle, 32, &zero, other, 1);
        } else {
            BLAS(cublasGemmEx, handle, 0, 0, 128, 128, ORDER, &one, ones, BF16, 128, ones, BF16, ORDER, &zero, other,
                 BF16, 128, SUM_F32, -1);
        }
        launch(copy, stream, (uint64_t)last, (uint64_t)seen, 1);
        assert(value_at(seen) == ORDER);
    }
}

int main(int count, char **words) {
    void *context;
    DRIVER(cuInit, 0);
    DRIVER(cuDevicePrimaryCtxRetain, &context, 0);
    DRIVER(cuCtxSetCurrent, context);
    DRIVER(cuStreamCreate, &stream, 1);
    BLAS(cublasCreate_v2, &handle);
    BLAS(cublasSetStream_v2, handle, stream);
    ones = filled(ORDER * ORDER, ONE_BITS), c = filled(ORDER * ORDER, 0);
#define CASE(name) if (strcmp(words[1], #name) == 0) return name(), 0;
    CASE(graphs_are_plain)
    CASE(graphs_of_one_workspace_share_memory)
    CASE(graphs_with_no_workspace_share_nothing)
    CASE(a_replay_needs_no_memory)
    CASE(idle_workspace_yields_to_the_program)
    CASE(workspace_keeps_to_its_limit)
    CASE(destroying_waits_and_spoils_no_capture)
    CASE(earlier_calls_have_ended_when_a_kernel_starts_early)
    return 2;
}
