/* Programs that use cuBLASLt, on any device. The argument picks one. */

#include <assert.h>
#include <complex.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "lt.h"

enum { E4M3 = CUDA_R_8F_E4M3, E5M2 = CUDA_R_8F_E5M2, NONE = -1 };

static const struct { int a, b, d, compute, scalars; } MIXTURES[] = {
    {F16, F16, F16, SUM_F32, F32},    {F16, F16, F16, SUM_F16, F16},   {F16, F16, F32, SUM_F32, F32},
    {BF16, BF16, BF16, SUM_F32, F32}, {BF16, BF16, F32, SUM_F32, F32}, {F32, F32, F32, SUM_F32, F32},
    {F32, F32, F32, SUM_TF32, F32},   {F64, F64, F64, SUM_F64, F64},   {C32, C32, C32, SUM_F32, C32},
    {C64, C64, C64, SUM_F64, C64},    {I8, I8, I32, SUM_I32, I32},     {E4M3, E4M3, BF16, SUM_F32, F32},
    {E4M3, E5M2, F16, SUM_F32, F32},  {E5M2, E4M3, F32, SUM_F32, F32}, {E5M2, E5M2, BF16, SUM_F32, F32},
};
enum { MIXTURE_COUNT = sizeof MIXTURES / sizeof *MIXTURES };

static const struct { int bytes, exponent_bits; } FORMATS[] = {
    [F32] = {4}, [F64] = {8}, [C32] = {8}, [C64] = {16}, [I8] = {1}, [I32] = {4},
    [F16] = {2, 5}, [BF16] = {2, 8}, [E4M3] = {1, 4}, [E5M2] = {1, 5},
};

static int is_complex(int type) { return type == C32 || type == C64; }
static int fraction_bits(int type) { return 8 * FORMATS[type].bytes - 1 - FORMATS[type].exponent_bits; }
static int exponent_bias(int type) { return (1 << (FORMATS[type].exponent_bits - 1)) - 1; }

/* The type holds the value exactly. */
static void encode(int type, double complex value, void *to) {
    switch (type) {
    case F32: *(float *)to = value; return;
    case F64: *(double *)to = value; return;
    case C32: *(float complex *)to = value; return;
    case C64: *(double complex *)to = value; return;
    case I8: *(int8_t *)to = value; return;
    case I32: *(int32_t *)to = value; return;
    }
    int exponent, bits = 0;
    double fraction = frexp(fabs(creal(value)), &exponent);
    if (fraction) bits = ldexp(exponent - 1 + exponent_bias(type) + 2 * fraction - 1, fraction_bits(type));
    bits |= (creal(value) < 0) << (8 * FORMATS[type].bytes - 1);
    memcpy(to, &bits, FORMATS[type].bytes);
}

static double complex decode(int type, void *from) {
    switch (type) {
    case F32: return *(float *)from;
    case F64: return *(double *)from;
    case C32: return *(float complex *)from;
    case C64: return *(double complex *)from;
    case I32: return *(int32_t *)from;
    }
    int bits = *(uint16_t *)from, exponent = (bits & 0x7fff) >> fraction_bits(type);
    double fraction = ldexp(bits % (1 << fraction_bits(type)), -fraction_bits(type));
    return (bits >> 15 ? -1 : 1) * ldexp(exponent ? 1 + fraction : 2 * fraction, exponent - exponent_bias(type));
}

static int draw(int choices) { return random() % choices; }

static void *uploaded(void *bytes, int count) {
    void *on_device;
    assert(STATUS(cublasAlloc, count, 1, &on_device) == 0);
    assert(STATUS(cublasSetVector, count, 1, bytes, 1, on_device, 1) == 0);
    return on_device;
}

/* Whole numbers from -2 to 2, times `unit`. */
typedef struct { int type, len; double complex *values; char *on_host, *on_device; } Numbers;

static Numbers numbers(int type, int len, double unit) {
    Numbers made = {type, len, malloc(len * sizeof(double complex)), malloc(len * FORMATS[type].bytes)};
    for (int index = 0; index < len; index++) {
        made.values[index] = unit * (draw(5) - 2);
        if (is_complex(type)) made.values[index] += I * (draw(5) - 2);
        encode(type, made.values[index], made.on_host + index * FORMATS[type].bytes);
    }
    return made.on_device = uploaded(made.on_host, len * FORMATS[type].bytes), made;
}

#define SET(kind, descriptor, name, Type, value) \
    assert(STATUS(cublasLt##kind##SetAttribute, descriptor, name, &(Type){value}, sizeof(Type)) == 0)
#define SET_MATRIX(layout, name, Type, value) SET(MatrixLayout, layout, CUBLASLT_MATRIX_LAYOUT_##name, Type, value)
#define SET_OPERATION(name, Type, value) SET(MatmulDesc, operation, CUBLASLT_MATMUL_DESC_##name, Type, value)

static cublasLtHandle_t handle;
static cublasLtMatmulDesc_t operation;

typedef struct { Numbers all; int is_by_rows, ld, stride; void *pointer; cublasLtMatrixLayout_t layout; } Matrix;
typedef struct { int count, is_listed, is_usual; } Batch;

/* A usual one is what NVIDIA's library has every kernel for: aligned and column-major. */
static Matrix matrix(int type, int rows, int cols, Batch batch) {
    Matrix made = {.is_by_rows = !batch.is_usual && draw(2)};
    made.ld = (made.is_by_rows ? cols : rows) + draw(2) * (batch.is_usual ? 16 : 3);
    made.stride = made.ld * (made.is_by_rows ? rows : cols) + 16 * draw(2);
    made.all = numbers(type, made.stride * batch.count, 1), made.pointer = made.all.on_device;
    assert(STATUS(cublasLtMatrixLayoutCreate, &made.layout, type, (uint64_t)rows, (uint64_t)cols, (int64_t)made.ld) == 0);
    SET_MATRIX(made.layout, ORDER, int, made.is_by_rows ? CUBLASLT_ORDER_ROW : CUBLASLT_ORDER_COL);
    SET_MATRIX(made.layout, BATCH_COUNT, int, batch.count);
    if (!batch.is_listed) return SET_MATRIX(made.layout, STRIDED_BATCH_OFFSET, int64_t, made.stride), made;
    char *table[batch.count];
    for (int index = 0; index < batch.count; index++)
        table[index] = made.all.on_device + index * made.stride * FORMATS[type].bytes;
    SET_MATRIX(made.layout, BATCH_MODE, int, CUBLASLT_BATCH_MODE_POINTER_ARRAY);
    return made.pointer = uploaded(table, sizeof table), made;
}

static int place(Matrix *of, int member, int row, int col) {
    return member * of->stride + (of->is_by_rows ? row * of->ld + col : col * of->ld + row);
}

static double complex element(Matrix *of, int trans, int member, int row, int col) {
    double complex value = of->all.values[trans ? place(of, member, col, row) : place(of, member, row, col)];
    return trans == 2 ? conj(value) : value;
}

/* The scale at `step` of k, for a `line` of an input that has so many `lines`. */
static double block_scale(Numbers *scales, int is_square, int lines, int k, int line, int step) {
    int padded = ((k + 127) / 128 + 3) / 4 * 4;
    return scales->values[is_square ? line / 128 * padded + step / 128 : step / 128 * lines + line];
}

/* Draws a product and makes it. If it succeeds, D must be right, and its padding as it was. */
static int product(int seed) {
    srandom(seed + 1);
    __auto_type types = MIXTURES[seed % MIXTURE_COUNT];
    Batch batch = {draw(3) ? 1 : 3, 0, draw(2)};
    batch.is_listed = batch.count > 1 && !draw(3);
    int size[3], trans[2] = {1, 0};
    for (int index = 0; index < 3; index++) size[index] = batch.is_usual ? 16 * (1 + draw(3)) : 1 + draw(40);
    for (int index = 0; index < 2 && !batch.is_usual; index++) trans[index] = draw(3);
    int is_fp8 = types.a == E4M3 || types.a == E5M2;
    int has_blocks = is_fp8 && batch.is_usual && batch.count == 1 && draw(3);
    for (int index = 0; index < 3 && has_blocks; index++) size[index] += 128 * draw(2 + index / 2);
    int m = size[0], n = size[1], k = size[2];
    Matrix a = matrix(types.a, trans[0] ? k : m, trans[0] ? m : k, batch);
    Matrix b = matrix(types.b, trans[1] ? n : k, trans[1] ? k : n, batch), d = matrix(types.d, m, n, batch);
    assert(STATUS(cublasLtMatmulDescCreate, &operation, types.compute, types.scalars) == 0);
    SET_OPERATION(TRANSA, int, trans[0]), SET_OPERATION(TRANSB, int, trans[1]);

    /* C is absent, or is D, or is apart from it. */
    int addend = draw(3), on_device = addend && draw(2);
    Matrix c = addend == 2 ? matrix(types.d, m, n, batch) : d;
    Numbers alpha = numbers(types.scalars, 1, 1), beta = numbers(types.scalars, 1, 1);
    if (!addend) c.pointer = NULL, encode(types.scalars, beta.values[0] = 0, beta.on_host);
    if (on_device) SET_OPERATION(POINTER_MODE, int, CUBLASLT_POINTER_MODE_DEVICE);

    /* None, one for each tensor, or vectors. */
    int scaling = is_fp8 && !batch.is_listed && !has_blocks ? draw(batch.count > 1 ? 2 : 3) : 0;
    Numbers scale_a = numbers(F32, 3 * m, 0.5), scale_b = numbers(F32, 3 * n, 0.5);
    if (scaling || has_blocks) SET_OPERATION(A_SCALE_POINTER, void *, scale_a.on_device);
    if (scaling || has_blocks) SET_OPERATION(B_SCALE_POINTER, void *, scale_b.on_device);
    /* Which input, if either, has blocks of 128 x 128 and not of 1 x 128. */
    int square = draw(3);
    int modes[] = {CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F, CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F};
    if (has_blocks) SET_OPERATION(A_SCALE_MODE, int, modes[square == 0]);
    if (has_blocks) SET_OPERATION(B_SCALE_MODE, int, modes[square == 1]);
    if (scaling == 2) SET_OPERATION(A_SCALE_MODE, int, CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F);
    if (scaling == 2) SET_OPERATION(B_SCALE_MODE, int, CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F);

    int has_epilogue = !batch.is_listed && !is_complex(types.d) && types.d != I32, has_bias = has_epilogue && draw(3);
    int activation = has_epilogue * (int[]){0, CUBLASLT_EPILOGUE_RELU, CUBLASLT_EPILOGUE_GELU}[draw(3)];
    int named_type = types.d == F32 ? (int[]){NONE, NONE, F32, F16, BF16}[draw(5)] : draw(2) ? NONE : types.d;
    int bias_type = named_type != NONE ? named_type : is_fp8 && types.d == F32 ? BF16 : types.d;
    int bias_stride = !addend && bias_type == types.d ? m * draw(2) : 0;
    Numbers bias = numbers(bias_type, m * batch.count, 1);
    if (has_bias || activation) SET_OPERATION(EPILOGUE, int, activation | has_bias * CUBLASLT_EPILOGUE_BIAS);
    if (has_bias) SET_OPERATION(BIAS_POINTER, void *, bias.on_device), SET_OPERATION(BIAS_DATA_TYPE, int, named_type);
    if (has_bias) SET_OPERATION(BIAS_BATCH_STRIDE, int64_t, bias_stride);

    int status = STATUS(cublasLtMatmul, handle, operation, on_device ? alpha.on_device : alpha.on_host, a.pointer,
                        a.layout, b.pointer, b.layout, on_device ? beta.on_device : beta.on_host, c.pointer, c.layout,
                        d.pointer, d.layout, NULL, NULL, (size_t)0, (cudaStream_t)0);
    if (status) return status;

    double complex *right = memcpy(malloc(d.all.len * sizeof *right), d.all.values, d.all.len * sizeof *right);
    for (int member = 0; member < batch.count; member++)
        for (int index = 0; index < m * n; index++) {
            int row = index % m, col = index / m;
            double complex sum = 0;
            for (int step = 0; step < k; step++) {
                double complex term = element(&a, trans[0], member, row, step);
                term *= element(&b, trans[1], member, step, col);
                if (has_blocks) term *= block_scale(&scale_a, square == 0, m, k, row, step);
                if (has_blocks) term *= block_scale(&scale_b, square == 1, n, k, col, step);
                sum += term;
            }
            if (scaling) sum *= scale_a.values[scaling == 2 ? row : 0] * scale_b.values[scaling == 2 ? col : 0];
            sum = alpha.values[0] * sum + beta.values[0] * element(&c, 0, member, row, col);
            if (has_bias) sum += bias.values[member * bias_stride + row];
            double x = creal(sum);
            if (activation == CUBLASLT_EPILOGUE_RELU) sum = fmax(x, 0);
            if (activation == CUBLASLT_EPILOGUE_GELU) sum = x * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) / 2;
            right[place(&d, member, row, col)] = sum;
        }
    int bytes = FORMATS[types.d].bytes;
    assert(STATUS(cublasGetVector, d.all.len * bytes, 1, d.all.on_device, 1, d.all.on_host, 1) == 0);
    /* All is exact but the last rounding, and GELU, which NVIDIA's kernels take to about 11 bits. */
    double relative = bytes == 2 ? ldexp(1, -1 - fraction_bits(types.d)) : 0;
    double absolute = activation == CUBLASLT_EPILOGUE_GELU ? 2e-3 : 0;
    for (int index = 0; index < d.all.len; index++) {
        double complex got = decode(types.d, d.all.on_host + index * bytes);
        if (cabs(got - right[index]) <= relative * cabs(right[index]) + absolute) continue;
        printf("product %d (%d x %d into %d, %dx%dx%d, batch %d, listed %d, usual %d, addend %d, scaling %d, bias %d of "
               "type %d and stride %d, activation %d): element %d is %g, not %g\n",
               seed, types.a, types.b, types.d, m, n, k, batch.count, batch.is_listed, batch.is_usual, addend, scaling,
               has_bias, named_type, bias_stride, activation, index, creal(got), creal(right[index]));
        return -1;
    }
    return 0;
}

/* NVIDIA's library refuses some. */
static void products(int count) {
    int right = 0, wrong = 0;
    for (int seed = 0; seed < count; seed++) {
        int status = product(seed);
        right += status == 0, wrong += status < 0;
    }
    printf("%d right, %d wrong, %d refused\n", right, wrong, count - right - wrong);
}

static void many_products(void) { products(40 * MIXTURE_COUNT); }
static void few_products(void) { products(4 * MIXTURE_COUNT); }

/* Beside the stand-in. Each change makes a good call one that we lack or that is illegal, so it must be forwarded. */
static void forwarded(void) {
    for (int change = 0, has_changed = 1; has_changed; change++) {
        Batch one = {1, 0, 1};
        Matrix a = matrix(E4M3, 16, 16, one), c = matrix(BF16, 16, 16, one), d = matrix(BF16, 16, 16, one);
        void *vector = numbers(F32, 16, 1).on_device;
        float unit = 1, *alpha = &unit;
        assert(STATUS(cublasLtMatmulDescCreate, &operation, SUM_F32, F32) == 0);
        SET_OPERATION(A_SCALE_POINTER, void *, vector), SET_OPERATION(BIAS_POINTER, void *, vector);
        SET_OPERATION(EPILOGUE, int, CUBLASLT_EPILOGUE_BIAS);
        switch (change) {
        case 0: SET_OPERATION(EPILOGUE, int, CUBLASLT_EPILOGUE_GELU_AUX); break;
        case 1: SET_OPERATION(EPILOGUE, int, CUBLASLT_EPILOGUE_BGRADA); break;
        case 2: SET_OPERATION(C_SCALE_POINTER, void *, vector); break;
        case 3: SET_OPERATION(D_SCALE_POINTER, void *, vector); break;
        case 4: SET_OPERATION(AMAX_D_POINTER, void *, vector); break;
        case 5: SET_OPERATION(D_OUT_SCALE_POINTER, void *, vector); break;
        case 6: SET_OPERATION(A_SCALE_MODE, int, CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F); break;
        case 7: SET_OPERATION(POINTER_MODE, int, CUBLASLT_POINTER_MODE_DEVICE_VECTOR); break;
        case 8: SET_OPERATION(FILL_MODE, int, 0); break;
        case 9: SET_OPERATION(TRANSC, int, 1); break;
        case 10: SET_OPERATION(TRANSA, int, 3); break;
        case 11: SET_OPERATION(SCALE_TYPE, int, F64); break;
        case 12: SET_OPERATION(BIAS_DATA_TYPE, int, F32); break;
        case 13: SET_OPERATION(BIAS_DATA_TYPE, int, F16); break;
        case 14: SET_OPERATION(BIAS_POINTER, void *, NULL); break;
        case 15: SET_MATRIX(a.layout, ORDER, int, CUBLASLT_ORDER_COL32); break;
        case 16: SET_MATRIX(a.layout, PLANE_OFFSET, int64_t, 256); break;
        case 17: SET_MATRIX(a.layout, LD, int64_t, 15); break;
        case 18: SET_MATRIX(a.layout, BATCH_COUNT, int, 2); break;
        case 19: SET_MATRIX(a.layout, TYPE, int, BF16); break;
        case 20: SET_MATRIX(c.layout, TYPE, int, F16); break;
        case 21: SET_MATRIX(d.layout, TYPE, int, E4M3); break;
        case 22: SET_MATRIX(d.layout, COLS, uint64_t, 15); break;
        case 23: SET_MATRIX(d.layout, LD, int64_t, 0); break;
        case 24: SET_MATRIX(c.layout, LD, int64_t, 17), c.pointer = d.pointer; break;
        case 25: a.pointer = NULL; break;
        case 26: c.pointer = NULL; break;
        case 27: d.pointer = NULL; break;
        case 28: d.layout = NULL; break;
        case 29: alpha = NULL; break;
        default: has_changed = 0;
        }
        int status = STATUS(cublasLtMatmul, handle, operation, alpha, a.pointer, a.layout, a.pointer, a.layout, &unit,
                            c.pointer, c.layout, d.pointer, d.layout, NULL, NULL, (size_t)20, (cudaStream_t)3);
        int is_as_it_was = memcmp(d.all.on_device, d.all.on_host, 2 * d.all.len) == 0;
        if (status != 123 * has_changed || is_as_it_was != has_changed) printf("change %d: status %d\n", change, status);
    }
}

int main(int count, char **words) {
    setlinebuf(stdout);
    /* NVIDIA's library makes none without a GPU. Its descriptors need none, and nor do we. */
    if (STATUS(cublasLtCreate, &handle) != 0) handle = (cublasLtHandle_t)words;
#define CASE(name) if (strcmp(words[1], #name) == 0) return name(), 0;
    CASE(many_products) CASE(few_products) CASE(forwarded)
    return 2;
}
