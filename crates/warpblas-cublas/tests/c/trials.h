/* Puts one routine through some good calls and every bad argument that it has, and prints a line about it.
 *
 * All data are small integers, so any right implementation gets exactly the same results. */

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { COUNT = 3, STRIDE = 64, ELEMENTS = COUNT * STRIDE, WIDEST = 16 };

typedef struct {
    _Alignas(256) char matrices[3][ELEMENTS * WIDEST];
    char scalars[4][WIDEST], parameters[8 * WIDEST];
    int64_t index;
    void *lists[3][COUNT];
} Memory;

static Memory fresh, host, seen, *device;
static cublasHandle_t own_handle;
static cublasXtHandle_t own_xt;

/* The arguments of the present trial. */
static void *handle, *xt, *A, *B, *C, *As, *Bs, *Cs, *alpha, *beta, *third, *result, *param, *position;
static long long transa, transb, uplo, side, diag, m, n, k, kl, ku, lda, ldb, ldc, incx, incy, count;

enum { GOOD_CALLS = 6 };
static const struct Change {
    const char *name;
    void *variable;
    long long value;
    /* Whether results are compared if the call is accepted. */
    int is_defined;
} CHANGES[] = {
#define CHANGE(name, value, is_defined) {#name, &name, value, is_defined}
    CHANGE(m, 0, 1), CHANGE(n, 0, 1), CHANGE(k, 0, 1), CHANGE(count, 0, 1),
    CHANGE(m, -1, 1), CHANGE(n, -1, 1), CHANGE(k, -1, 1), CHANGE(kl, -1, 1), CHANGE(ku, -1, 1), CHANGE(count, -1, 1),
    CHANGE(lda, 2, 0), CHANGE(ldb, 2, 0), CHANGE(ldc, 2, 0), CHANGE(incx, 0, 0), CHANGE(incy, 0, 0),
    CHANGE(transa, 3, 0), CHANGE(transb, 9, 0), CHANGE(uplo, 2, 0), CHANGE(uplo, 9, 0), CHANGE(side, 2, 0),
    CHANGE(diag, 2, 0), CHANGE(alpha, 0, 0), CHANGE(beta, 0, 0), CHANGE(handle, 0, 1),
};
enum { TRIALS = GOOD_CALLS + sizeof CHANGES / sizeof *CHANGES };

static enum { V2, LEGACY, XT } interface;
static const char *filter = "", *routine, *types, *arguments;
static int verbose, trial, status, scalars_on_device, matrices_on_host;
static uint32_t digest;
static char label[32], refusals[512];

static int parts_of(char type) { return strchr("cz", type) ? 2 : 1; }
static int bytes_of_part(char type) { return strchr("dz", type) ? 8 : strchr("sci", type) ? 4 : type == 'q' ? 1 : 2; }

/* Types are BLAS's letters, h and b for f16 and bf16, and q and i for integers of 8 and 32 bits. */
static void put(void *to, char type, int index, float value) {
    uint32_t bits;
    memcpy(&bits, &value, 4);
    uint16_t half = value == 0 ? 0 : (bits >> 16 & 0x8000) | ((bits >> 13 & 0x3ffff) - (112 << 10));
    switch (type) {
    case 's': case 'c': ((float *)to)[index] = value; break;
    case 'd': case 'z': ((double *)to)[index] = value; break;
    case 'h': ((uint16_t *)to)[index] = half; break;
    case 'b': ((uint16_t *)to)[index] = bits >> 16; break;
    case 'q': ((int8_t *)to)[index] = value; break;
    case 'i': ((int32_t *)to)[index] = value; break;
    }
}

static void mix(int64_t value) { digest = (digest ^ (uint32_t)value) * 16777619u + (digest >> 15); }

/* Norms and rotations are not exact, so only eight bits of a fraction count. */
static void mix_elements(const void *from, char type, int elements) {
    for (int index = 0; index < elements * parts_of(type); index++) {
        switch (bytes_of_part(type)) {
        case 8: mix(llrint(256 * ((const double *)from)[index])); break;
        case 4: mix(type == 'i' ? ((const int32_t *)from)[index] : llrint(256 * ((const float *)from)[index])); break;
        case 2: mix(((const uint16_t *)from)[index] == 0x8000 ? 0 : ((const uint16_t *)from)[index]); break;
        }
    }
}

static void copy_or_end(int status) {
    if (status != 0) exit(printf("%s: a copy failed with status %d in trial %d\n", routine, status, trial));
}

/* `letters` are the types of the inputs, the output and the scalars. */
static void begin(const char *name, const char *letters, const char *text) {
    routine = name, types = letters, arguments = text, digest = 0, refusals[0] = 0;
    trial = strstr(name, filter) ? -1 : TRIALS;
    memset(&fresh, 0, sizeof fresh);
    uint32_t random = 1;
    for (int which = 0; which < 3; which++) {
        char type = types[which / 2];
        for (int index = 0; index < ELEMENTS; index++) {
            /* Each is real or imaginary, and a power of two, so that a solve is exact. */
            random = random * 1664525 + 1013904223;
            int parts = parts_of(type), place = index * parts + (random >> 29) % parts;
            put(fresh.matrices[which], type, place, (float[]){1, -1, 2, -2}[random >> 30]);
        }
        for (int index = 0; index < COUNT; index++) {
            int offset = (index + which) % COUNT * STRIDE * parts_of(type) * bytes_of_part(type);
            fresh.lists[which][index] = device->matrices[which] + offset;
        }
    }
    for (int which = 0; which < 4; which++) {
        put(fresh.scalars[which], types[2], 0, (float[]){2, -1, 1, 3}[which]);
        if (parts_of(types[2]) == 2 && which < 2) put(fresh.scalars[which], types[2], 1, 1);
    }
    for (int index = 1; index < 5; index++) put(fresh.parameters, types[2], index, index > 2 ? index : -index);
    fresh.index = -1;
}

static int is_argument(const char *name) {
    for (const char *found = arguments; (found = strstr(found, name)); found++) {
        if (strchr(" ({*)", found == arguments ? ' ' : found[-1]) && strchr(" ,)}", found[strlen(name)])) return 1;
    }
    return 0;
}

/* Trials in which NVIDIA's 13.1 does not keep to its manual, by a part of the routine's name. */
static const char *const LEFT_OUT[][2] = {
    /* It takes these, which mean nothing. */
    {"gemv", "incy=0"}, {"gemv", "transa=3"}, {"BatchedEx", "count=-1"},
    /* It crashes, or fails in the next call too. */
    {"gemv", "count=-1"}, {"Vector", "n=-1"}, {"Matrix", "lda=2"}, {"Matrix", "ldc=2"},
    /* Its result is wrong, or it has none. */
    {"Xt", "k=0"}, {"GemmBatchedEx", "k=0"}, {"k3mEx", "k=0"}, {"spmm", "call4"}, {"spmm", "call5"},
};

static int applies(void) {
    const struct Change *change = trial < GOOD_CALLS ? NULL : &CHANGES[trial - GOOD_CALLS];
    change ? sprintf(label, "%s=%lld", change->name, change->value) : sprintf(label, "call%d", trial);
    for (size_t index = 0; index < sizeof LEFT_OUT / sizeof *LEFT_OUT; index++) {
        if (strstr(routine, LEFT_OUT[index][0]) && strcmp(label, LEFT_OUT[index][1]) == 0) return 0;
    }
    if (!change) return 1;
    /* Many of its other routines crash on a null scalar. */
    int checks_scalars = strstr(routine, "gemm_v2") || strstr(routine, "k_v2") || strstr(routine, "bmv_v2");
    if ((change->variable == &alpha || change->variable == &beta) && !checks_scalars) return 0;
    /* Some of the extensions crash on a null handle. */
    if (change->variable == &handle && !strstr(routine, "_v2") && !strstr(routine, "emm")) return 0;
    /* cublasXt's sizes have no sign. */
    return is_argument(change->name) && !(interface == XT && change->value < 0);
}

static void set_up(void) {
    int good = trial < GOOD_CALLS ? trial : 0;
    transa = good % 3, transb = (good + 1 + good / 3) % 3, uplo = good & 1, side = good >> 1 & 1, diag = good >> 2;
    incx = (int[]){1, 2, -1}[good % 3], incy = (int[]){1, -2}[good % 2];
    m = 5, n = 4, k = 3, kl = 1, ku = 2, lda = 8, ldb = 7, ldc = 6, count = COUNT;
    scalars_on_device = interface == V2 && good >= 3, matrices_on_host = interface == XT && good < 4;
    put(fresh.parameters, types[2], 0, (float[]){-1, 0, 1, 1, -2, -1}[good]);
    host = fresh;
    Memory *scalars = scalars_on_device ? device : &host, *matrices = matrices_on_host ? &host : device;
    A = matrices->matrices[0], B = matrices->matrices[1], C = matrices->matrices[2];
    As = device->lists[0], Bs = device->lists[1], Cs = device->lists[2];
    alpha = scalars->scalars[0], beta = scalars->scalars[1], third = scalars->scalars[2], result = scalars->scalars[3];
    param = scalars->parameters, position = &scalars->index, handle = own_handle, xt = own_xt;
    if (trial >= GOOD_CALLS) memcpy(CHANGES[trial - GOOD_CALLS].variable, &CHANGES[trial - GOOD_CALLS].value, 8);
    copy_or_end(STATUS(cublasSetPointerMode_v2, own_handle, scalars_on_device));
    copy_or_end(STATUS(cublasSetVector, (int)sizeof fresh, 1, &fresh, 1, device, 1));
}

static void judge(void) {
    copy_or_end(STATUS(cublasGetVector, (int)sizeof seen, 1, device, 1, &seen, 1));
    if (matrices_on_host) memcpy(seen.matrices, host.matrices, sizeof seen.matrices);
    if (!scalars_on_device) memcpy(seen.scalars, host.scalars, offsetof(Memory, lists) - offsetof(Memory, scalars));
    const struct Change *change = trial < GOOD_CALLS ? NULL : &CHANGES[trial - GOOD_CALLS];
    char *end = refusals + strlen(refusals);
    uint32_t before = digest;
    digest = 0;
    if (status != 0) {
        int has_changed = memcmp(seen.matrices, fresh.matrices, sizeof seen.matrices) != 0;
        sprintf(end, " %s:%d%s", label, status, has_changed ? "(wrote)" : "");
    } else if (!change || change->is_defined) {
        for (int which = 0; which < 3; which++) mix_elements(seen.matrices[which], types[which / 2], ELEMENTS);
        for (int which = 0; which < 4; which++) mix_elements(seen.scalars[which], types[2], 1);
        mix_elements(seen.parameters, types[2], 5);
        /* A 32-bit index leaves the other half as it was. */
        mix(seen.index), mix(strstr(routine, "_64") && is_argument("position") ? ~seen.index >> 32 : seen.index >> 32);
    }
    if (verbose) printf("  %s %s %s: %d %08x\n", routine, types, label, status, digest);
    mix(before);
}

/* A 64-bit form has a line only if it differs from the other, and refusals are printed only when they
 * differ from the last ones of the same interface. */
static void report(void) {
    static char refusals_of[3][sizeof refusals];
    static uint32_t last_digest;
    char *last_refusals = refusals_of[interface];
    int are_same = *filter == 0 && strcmp(refusals, last_refusals) == 0;
    if (!(strstr(routine, "_64") && are_same && digest == last_digest)) {
        const char *shown = are_same && *refusals ? " ditto" : refusals;
        printf("%s %s %08x%s\n", routine + strlen("cublas"), types, digest, shown);
    }
    strcpy(last_refusals, refusals), last_digest = digest;
}

/* Judges the last trial and sets up the next, if there is one. */
static int next(void) {
    if (trial == TRIALS) return 0;
    if (trial >= 0) judge();
    do trial++;
    while (trial < TRIALS && !applies());
    trial < TRIALS ? set_up() : report();
    return trial < TRIALS;
}
