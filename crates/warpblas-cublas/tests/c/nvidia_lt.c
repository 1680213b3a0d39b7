/* Stands in for NVIDIA's libcublasLt.so.13: it keeps descriptors, and multiplies nothing. */

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* The size of each attribute that it knows, by its number. */
static const char OF_OPERATION[] = "4444444480800000088888000040000440008", OF_MATRIX[] = "448884884";

typedef struct { const char *sizes; int64_t values[64]; } Descriptor;

static int create(Descriptor **place, Descriptor made) { return *(*place = malloc(sizeof made)) = made, 0; }

static int fits(Descriptor *of, unsigned attribute, size_t size) {
    return attribute < strlen(of->sizes) && size == of->sizes[attribute] - '0';
}

static int set(Descriptor *of, int attribute, const void *value, size_t size) {
    return fits(of, attribute, size) ? (memcpy(&of->values[attribute], value, size), 0) : 7;
}

static int get(Descriptor *of, int attribute, void *value, size_t size, size_t *written) {
    return fits(of, attribute, size) ? (memcpy(value, &of->values[attribute], size), *written = size, 0) : 7;
}

int cublasLtMatmulDescCreate(Descriptor **place, int compute, int scalars) {
    return create(place, (Descriptor){OF_OPERATION, {compute, scalars, [6] = 2, [7] = 1, [26] = -1}});
}

int cublasLtMatrixLayoutCreate(Descriptor **place, int type, uint64_t rows, uint64_t cols, int64_t ld) {
    return create(place, (Descriptor){OF_MATRIX, {type, 0, rows, cols, ld, 1}});
}

#define ALIAS(name, function) __typeof__(function) name __attribute__((alias(#function)));
ALIAS(cublasLtMatmulDescSetAttribute, set)
ALIAS(cublasLtMatmulDescGetAttribute, get)
ALIAS(cublasLtMatrixLayoutSetAttribute, set)
ALIAS(cublasLtMatrixLayoutGetAttribute, get)

int cublasLtCreate(void **handle) { return *handle = malloc(1), 0; }

/* Its status shows that the last arguments came through. */
int cublasLtMatmul(void *handle, void *operation, void *alpha, void *a, void *a_layout, void *b, void *b_layout,
                   void *beta, void *c, void *c_layout, void *d, void *d_layout, void *algorithm, void *workspace,
                   size_t bytes, void *stream) {
    return 100 + bytes + (uintptr_t)stream;
}
