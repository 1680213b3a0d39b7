/* Programs that use cuSOLVER, on any device. The argument picks one, and it prints what is wrong. */

#include <assert.h>
#include <complex.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "interface.h"

#ifdef NVIDIA_HEADERS
#include <cusolverDn.h>
#else
typedef void *cusolverDnHandle_t;
#endif

enum { LOWER, UPPER, LEFT = 0, RIGHT, PLAIN = 0, TRANSPOSED, ADJOINT };
/* What lies between columns, and in an info that has not been written. */
enum { UNTOUCHED = 77 };

static cusolverDnHandle_t handle;
static int type, is_generic, *info;

#define SOLVER(name, ...) STATUS(cusolverDn##name, handle, __VA_ARGS__)
#define EITHER(of_reals, otherwise, ...) \
    (type == F32   ? SOLVER(S##of_reals, __VA_ARGS__) \
     : type == F64 ? SOLVER(D##of_reals, __VA_ARGS__) \
     : type == C32 ? SOLVER(C##otherwise, __VA_ARGS__) \
                   : SOLVER(Z##otherwise, __VA_ARGS__))
#define TYPED(name, ...) EITHER(name, name, __VA_ARGS__)
#define NO_BUFFERS NULL, (size_t)0, NULL, (size_t)0
#define CHECK(holds) ((holds) || printf("line %d fails for type %d%s\n", __LINE__, type, is_generic ? " in X" : ""))

static int is_complex(void) { return type == C32 || type == C64; }
static int is_single(void) { return type == F32 || type == C32; }
static int bytes(void) { return (is_single() ? 4 : 8) << is_complex(); }

static void *uploaded(const void *from, int count) {
    void *on_device;
    assert(STATUS(cublasAlloc, count + 1, 1, &on_device) == 0);
    assert(STATUS(cublasSetVector, count, 1, from, 1, on_device, 1) == 0);
    return on_device;
}

static void download(void *to, void *from, int count) { assert(STATUS(cublasGetVector, count, 1, from, 1, to, 1) == 0); }

/* The info of a call that has succeeded. It is then made ready for the next. */
static int info_of(int status) {
    int value, untouched = UNTOUCHED;
    download(&value, info, 4);
    assert(STATUS(cublasSetVector, 1, 4, &untouched, 1, info, 1) == 0);
    return status ? -1000 - status : value;
}

/* On the host, with one more element after each column. */
typedef struct { long rows, cols, ld; double complex *all; } Matrix;
#define AT(a, i, j) (a).all[(i) + (j) * (a).ld]
#define EACH(a) for (long j = 0; j < (a).cols; j++) for (long i = 0; i < (a).rows; i++)
#define MATRIX(height, width, value) \
    ({ \
        Matrix made = {height, width, (height) + 1, malloc(16 * ((height) + 1) * (width) + 1)}; \
        for (long j = 0; j < made.cols; j++) AT(made, made.rows, j) = UNTOUCHED; \
        EACH(made) AT(made, i, j) = (value); \
        made; \
    })

static double draw(void) { return random() % 2001 / 1024.0 - 1; }
static Matrix drawn(long rows, long cols) { return MATRIX(rows, cols, draw() + I * is_complex() * draw()); }

static Matrix turned(int how, Matrix a) {
    return how == PLAIN ? a : MATRIX(a.cols, a.rows, how == ADJOINT ? conj(AT(a, j, i)) : AT(a, j, i));
}

static Matrix times(Matrix a, Matrix b) {
    Matrix c = MATRIX(a.rows, b.cols, 0);
    EACH(c) for (long k = 0; k < a.cols; k++) AT(c, i, j) += AT(a, i, k) * AT(b, k, j);
    return c;
}

static double norm(Matrix a) {
    double sum = 0;
    EACH(a) sum += pow(cabs(AT(a, i, j)), 2);
    return sqrt(sum);
}

/* Whether `a b` is `c`, to the backward error of a factorisation or a solve. */
static int is_product(Matrix a, Matrix b, Matrix c) {
    Matrix got = times(a, b);
    double epsilon = is_single() ? 0x1p-23 : 0x1p-52;
    return norm(MATRIX(c.rows, c.cols, AT(got, i, j) - AT(c, i, j))) <= 16 * epsilon * norm(a) * norm(b);
}

static void *sent(Matrix a) {
    char *raw = malloc(16 * a.ld * a.cols + 16);
    for (long k = 0; k < a.ld * a.cols; k++) {
        float complex single = a.all[k];
        memcpy(raw + k * bytes(), is_single() ? (void *)&single : &a.all[k], bytes());
    }
    return uploaded(raw, bytes() * a.ld * a.cols);
}

/* What has become of a matrix that was sent. */
static Matrix fetched(Matrix like, void *on_device) {
    Matrix a = MATRIX(like.rows, like.cols, 0);
    char *raw = malloc(16 * a.ld * a.cols + 16);
    download(raw, on_device, bytes() * a.ld * a.cols);
    for (long k = 0; k < a.ld * a.cols; k++) {
        float complex single = 0;
        double complex wide = 0;
        memcpy(is_single() ? (void *)&single : &wide, raw + k * bytes(), bytes());
        a.all[k] = single + wide;
    }
    for (long j = 0; j < a.cols; j++) CHECK(AT(a, a.rows, j) == UNTOUCHED);
    return a;
}

static int getrf(Matrix a, void *at, void *pivots) {
    return info_of(is_generic ? SOLVER(Xgetrf, NULL, a.rows, a.cols, type, at, a.ld, pivots, type, NO_BUFFERS, info)
                              : TYPED(getrf, a.rows, a.cols, at, a.ld, NULL, pivots, info));
}

static void lu(long m, long n) {
    long k = m < n ? m : n, raw[k + 1];
    Matrix a = drawn(m, n), swapped = MATRIX(m, n, AT(a, i, j));
    void *at = sent(a), *pivots = uploaded(memset(raw, -1, sizeof raw), sizeof raw);
    CHECK(getrf(a, at, pivots) == 0);
    download(raw, pivots, sizeof raw);
    CHECK(is_generic ? raw[k] == -1 : ((int *)raw)[k] == -1);
    for (long i = 0; i < k; i++) {
        long other = (is_generic ? raw[i] : ((int *)raw)[i]) - 1;
        assert(i <= other && other < m);
        for (long j = 0; j < n; j++) {
            double complex kept = AT(swapped, i, j);
            AT(swapped, i, j) = AT(swapped, other, j), AT(swapped, other, j) = kept;
        }
    }
    Matrix both = fetched(a, at), b = drawn(n, 3);
    CHECK(is_product(MATRIX(m, k, i > j ? AT(both, i, j) : i == j), MATRIX(k, n, i <= j ? AT(both, i, j) : 0), swapped));
    for (int how = PLAIN; how <= ADJOINT && m == n; how++) {
        void *x = sent(b);
        CHECK(0 == info_of(is_generic ? SOLVER(Xgetrs, NULL, how, n, b.cols, type, at, a.ld, pivots, type, x, b.ld, info)
                                      : TYPED(getrs, how, n, b.cols, at, a.ld, pivots, x, b.ld, info)));
        CHECK(is_product(turned(how, a), fetched(b, x), b));
    }
    if (k > 2) CHECK(getrf(a, sent(MATRIX(m, n, j == 2 ? 0 : AT(a, i, j))), pivots) == 3);
}

static int potrf(int uplo, Matrix a, void *at) {
    return info_of(is_generic ? SOLVER(Xpotrf, NULL, uplo, a.rows, type, at, a.ld, type, NO_BUFFERS, info)
                              : TYPED(potrf, uplo, a.rows, at, a.ld, NULL, 0, info));
}

static void cholesky(long n, int uplo) {
    Matrix root = drawn(n, n), b = drawn(n, 3), column = drawn(n, 1);
    Matrix a = MATRIX(n, n, AT(root, i, j) + conj(AT(root, j, i)) + 4 * n * (i == j));
    Matrix half = MATRIX(n, n, (uplo == LOWER ? i >= j : i <= j) ? AT(a, i, j) : UNTOUCHED);
    Matrix indefinite = MATRIX(n, n, i == 2 && j == 2 ? -1 : AT(half, i, j));
    void *at = sent(half), *x = sent(b);
    CHECK(potrf(uplo, a, at) == 0);
    Matrix stored = turned(uplo == LOWER ? PLAIN : ADJOINT, fetched(a, at));
    Matrix lower = MATRIX(n, n, i >= j ? AT(stored, i, j) : AT(stored, i, j) - UNTOUCHED);
    CHECK(is_product(lower, turned(ADJOINT, lower), a));
    CHECK(0 == info_of(is_generic ? SOLVER(Xpotrs, NULL, uplo, n, b.cols, type, at, a.ld, type, x, b.ld, info)
                                  : TYPED(potrs, uplo, n, b.cols, at, a.ld, x, b.ld, info)));
    CHECK(is_product(a, fetched(b, x), b));
    if (n <= 2) return;
    CHECK(potrf(uplo, a, sent(indefinite)) == 3);
    if (is_generic) return;

    void *matrices[] = {sent(indefinite), sent(half)}, *columns[] = {sent(column), sent(column)};
    int infos[] = {UNTOUCHED, UNTOUCHED, UNTOUCHED};
    void *list = uploaded(matrices, sizeof matrices), *statuses = uploaded(infos, sizeof infos);
    CHECK(TYPED(potrfBatched, uplo, n, list, a.ld, statuses, 2) == 0);
    download(infos, statuses, sizeof infos);
    CHECK(infos[0] == 3 && infos[1] == 0 && infos[2] == UNTOUCHED);
    void *sides = uploaded(columns, sizeof columns);
    CHECK(info_of(TYPED(potrsBatched, uplo, n, 1, list, a.ld, sides, column.ld, info, 2)) == 0);
    CHECK(is_product(a, fetched(column, columns[1]), column));
}

static void qr(long m, long n) {
    long k = m < n ? m : n;
    Matrix a = drawn(m, n), taus = drawn(k, 1);
    void *at = sent(a), *tau = sent(taus);
    CHECK(0 == info_of(is_generic ? SOLVER(Xgeqrf, NULL, m, n, type, at, a.ld, type, tau, type, NO_BUFFERS, info)
                                  : TYPED(geqrf, m, n, at, a.ld, tau, NULL, 0, info)));
    fetched(taus, tau);
    Matrix both = fetched(a, at), q;
    /* The columns that have reflectors, and then all. Only what lies below the diagonal may be read. */
    for (int is_whole = 0; is_whole < 2; is_whole++) {
        long cols = is_whole ? m : k;
        q = MATRIX(m, cols, i > j && j < k ? AT(both, i, j) : NAN);
        void *formed = sent(q);
        CHECK(info_of(EITHER(orgqr, ungqr, m, cols, k, formed, q.ld, tau, NULL, 0, info)) == 0);
        q = fetched(q, formed);
        CHECK(is_product(q, MATRIX(cols, n, i <= j ? AT(both, i, j) : 0), a));
        CHECK(is_product(turned(ADJOINT, q), q, MATRIX(cols, cols, i == j)));
    }
    for (int way = 0; way < 4 && !is_generic; way++) {
        int side = way % 2, how = way < 2 ? PLAIN : is_complex() ? ADJOINT : TRANSPOSED;
        Matrix c = side == LEFT ? drawn(m, 3) : drawn(3, m);
        void *out = sent(c);
        CHECK(info_of(EITHER(ormqr, unmqr, side, how, c.rows, c.cols, k, at, a.ld, tau, out, c.ld, NULL, 0, info)) == 0);
        Matrix got = fetched(c, out);
        CHECK(side == LEFT ? is_product(turned(how, q), c, got) : is_product(c, turned(how, q), got));
    }
}

static void all_of(long more, long fewer) {
    lu(more, more), lu(more, fewer), lu(fewer, more);
    cholesky(more, LOWER), cholesky(fewer, UPPER);
    qr(more, fewer), qr(fewer, more);
}

static void large(void) {
    for (int way = 0; way < 8; way++) {
        type = (int[]){F32, F64, C32, C64}[way / 2], is_generic = way % 2;
        all_of(70, 41), all_of(3, 1), all_of(2, 0);
    }
}

static void small(void) {
    type = C32, all_of(6, 4), all_of(2, 0);
    /* Pivots of 64 bits, in a warp's kernels and in a block's. */
    type = F64, is_generic = 1, lu(5, 5), lu(40, 40), cholesky(5, LOWER), qr(6, 4);
}

static void forwarded(void) {
    type = F64;
    Matrix a = drawn(4, 4);
    void *at = sent(a), *b = sent(a), *tau = sent(a), *list = uploaded(&at, sizeof at);
    int statuses[] = {
        SOLVER(Dgetrf, 4, 4, at, 5, NULL, NULL, info),
        SOLVER(Dgetrf, 4, 4, at, 3, NULL, tau, info),
        SOLVER(Dgetrf, 4, 4, at, 5, NULL, tau, NULL),
        STATUS(cusolverDnDgetrf, NULL, 4, 4, at, 5, NULL, tau, info),
        SOLVER(Dgetrs, PLAIN, 4, 4, at, 5, NULL, b, 5, info),
        SOLVER(Dpotrf, 2, 4, at, 5, NULL, 0, info),
        SOLVER(Dpotrs, LOWER, 4, 4, NULL, 5, b, 5, info),
        SOLVER(DpotrfBatched, LOWER, 4, list, 5, info, -1),
        SOLVER(DpotrsBatched, LOWER, 4, 2, list, 5, list, 5, info, 1),
        SOLVER(Dgeqrf, 4, 4, at, 5, NULL, NULL, 0, info),
        SOLVER(Dgeqrf, 4, 4, at, 5, tau, NULL, 0, NULL),
        SOLVER(Dorgqr, 3, 4, 3, at, 5, tau, NULL, 0, info),
        SOLVER(Dorgqr, 4, 3, 4, at, 5, tau, NULL, 0, info),
        SOLVER(Dormqr, RIGHT, PLAIN, 4, 2, 3, at, 5, tau, b, 5, NULL, 0, info),
        SOLVER(Zunmqr, LEFT, TRANSPOSED, 2, 2, 2, at, 5, tau, b, 5, NULL, 0, info),
        SOLVER(Xpotrf, NULL, LOWER, 4L, F16, at, 5L, F16, NO_BUFFERS, info),
        SOLVER(Xgeqrf, NULL, 4L, 4L, F64, at, 5L, F64, tau, F32, NULL, (size_t)20, NULL, (size_t)3, info),
    };
    for (int i = 0; i < sizeof statuses / sizeof *statuses; i++)
        if (statuses[i] != 123) printf("call %d: status %d\n", i, statuses[i]);
    CHECK(info_of(0) == UNTOUCHED);
    Matrix after[] = {fetched(a, at), fetched(a, b), fetched(a, tau)};
    for (int k = 0; k < 3; k++) EACH(a) CHECK(AT(after[k], i, j) == AT(a, i, j));
}

static void unknown_stream(void) {
    type = F64;
    void *at = sent(MATRIX(1, 1, 4));
    printf("%d ", SOLVER(Dpotrf, LOWER, 1, at, 2, NULL, 0, info));
    SOLVER(SetStream, (cudaStream_t)0x7654321);
    printf("%d\n", SOLVER(Dpotrf, LOWER, 1, at, 2, NULL, 0, info));
}

int main(int count, char **words) {
    setlinebuf(stdout);
    assert(STATUS(cusolverDnCreate, &handle) == 0);
    info = uploaded(&(int){UNTOUCHED}, 4);
#define CASE(name) if (strcmp(words[1], #name) == 0) return name(), 0;
    CASE(large) CASE(small) CASE(forwarded) CASE(unknown_stream)
    return 2;
}
