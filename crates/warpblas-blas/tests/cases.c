/* What netlib's testers miss, as a C program sees it. The argument names the case to run.
   With HANDLERS defined as 1 it has its own xerbla_, and as 2 its own cblas_xerbla too. */

#include <complex.h>
#include <fenv.h>
#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../include/cblas.h"

enum { ROW = 101, COL = 102, NO = 111, YES = 112, UPPER = 121, LOWER = 122 };
typedef const double *in;

int warpblas_get_num_threads(void);
void warpblas_set_num_threads(int), xerbla_(const char *, const int *, size_t);
int idamax_(const int *, in, const int *);
float complex cdotc_(const int *, const void *, const int *, const void *, const int *);
void dgemv_(const char *, const int *, const int *, in, in, const int *, in, const int *, in, double *, const int *);

#define CHECK(holds) ((holds) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #holds), _exit(3)))
#define HOLDS(x, ...) CHECK(!memcmp(x, (double[]){__VA_ARGS__}, sizeof((double[]){__VA_ARGS__})))
#define NEAR(x, y) CHECK(cabs((x) - (y)) <= 1e-14 * cabs(y))
#define INT(value) (&(int){value})
#define DOUBLE(value) (&(double){value})

#if HANDLERS >= 1
void xerbla_(const char *name, const int *position, size_t len) { printf("[%.*s] %d\n", (int)len, name, *position); }
#endif
#if HANDLERS >= 2
void cblas_xerbla(int position, const char *name, const char *format, ...) { printf("{%s} %d\n", name, position); }
#endif

/* Multiplies a matrix of `value` by one of ones. From order 200 on, that takes several threads. */
static void multiply(int n, double value) {
    double *a = malloc(3 * n * n * sizeof *a), *b = a + n * n, *c = b + n * n;
    for (int i = 0; i < n * n; i++) a[i] = value, b[i] = 1, c[i] = NAN;
    cblas_dgemm(COL, NO, YES, n, n, n, 1, a, n, b, n, 0, c, n);
    for (int i = 0; i < n * n; i++) CHECK(c[i] == n * value);
    free(a);
}

static int thread_count(void) {
    FILE *status = fopen("/proc/self/status", "r");
    char line[256];
    int count = 0;
    while (fgets(line, sizeof line, status)) sscanf(line, "Threads: %d", &count);
    fclose(status);
    return count;
}

static void *keep_multiplying(void *value) {
    for (int round = 0; round < 10; round++) multiply(round % 2 ? 8 : 200, (size_t)value);
    return NULL;
}

static void threads(void) {
    pthread_t all[8];
    for (size_t t = 0; t < 8; t++) CHECK(!pthread_create(&all[t], NULL, keep_multiplying, (void *)(t + 1)));
    for (size_t t = 0; t < 8; t++) pthread_join(all[t], NULL);
}

/* The exit status of a child that runs `body`. */
static int in_child(void (*body)(void)) {
    int status;
    if (fork() == 0) alarm(30), body(), exit(0);
    CHECK(wait(&status) > 0 && WIFEXITED(status));
    return WEXITSTATUS(status);
}

static void start_a_pool(void) {
    multiply(8, 1);
    CHECK(thread_count() == 1);
    multiply(200, 2);
    CHECK(thread_count() == atoi(getenv("WARPBLAS_THREADS")));
}

static void start_a_pool_and_fork(void) {
    start_a_pool();
    CHECK(in_child(start_a_pool) == 0);
}

static void forks(void) {
    start_a_pool();
    pthread_t busy;
    CHECK(!pthread_create(&busy, NULL, keep_multiplying, (void *)1));
    for (int round = 0; round < 5; round++) CHECK(in_child(start_a_pool_and_fork) == 0);
    pthread_join(busy, NULL);
}

static void multiply_small(void) { multiply(4, 1); }
static void nothing(void) {}

/* With a GPU named, it moves enough to go by tiles, and there are two of those. */
static void by_tiles(void) {
    enum { M = 2100, N = 760 };
    static double a[M * 2], b[2 * N], c[M * N];
    for (int i = 0; i < M; i++) a[i] = i, a[M + i] = 1;
    for (int j = 0; j < N; j++) b[2 * j] = 1, b[2 * j + 1] = M * j;
    for (int i = 0; i < M * N; i++) c[i] = i;
    /* Nothing that the planner or the driver computes is the program's concern. */
    feclearexcept(FE_ALL_EXCEPT), multiply_small();
    cblas_dgemm(COL, NO, NO, M, N, 2, 1, a, M, b, 2, 2, c, M);
    CHECK(!fetestexcept(FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW));
    for (int i = 0; i < M * N; i++) CHECK(c[i] == 3.0 * i);
}

static void fork_after_gpu(void) {
    CHECK(in_child(multiply_small) == 0);
    multiply_small();
    CHECK(in_child(nothing) == 0);
    CHECK(in_child(multiply_small) == 1);
    multiply_small();
}

static void multiply_and_say_so(void) { multiply(200, 3), puts("done"); }
static void exit_handler(void) { multiply(200, 1), atexit(multiply_and_say_so); }

/* Leaves `spare` bytes of address space. */
static void limit_memory(size_t spare) {
    size_t pages;
    CHECK(fscanf(fopen("/proc/self/statm", "r"), "%zu", &pages) == 1);
    size_t limit = pages * sysconf(_SC_PAGESIZE) + spare;
    CHECK(!setrlimit(RLIMIT_AS, &(struct rlimit){limit, limit}));
}

/* A long vector with gaps is copied. */
static void no_memory(void) {
    static double a[1 << 20], x[1 << 21];
    multiply_small(), limit_memory(1 << 19);
    cblas_dtbmv(COL, LOWER, NO, CblasUnit, 1 << 20, 0, a, 1, x, 2);
}

/* Products go on with less, and leave the program half of what it had. */
static void little_memory(size_t spare) {
    multiply_small(), limit_memory(spare), multiply(32, 1), multiply(700, 1), multiply(700, 2);
    CHECK(malloc(spare / 3) != NULL);
}

static void tight_memory(void) { little_memory(100 << 20); }
static void memory_for_some_threads(void) { little_memory((size_t)2 << 30); }

static volatile int is_calling;
static void *first_call(void *_) { return is_calling = 1, multiply(200, 1), NULL; }
static void multiply_large(void) { multiply(200, 1); }

/* The fork comes a little later in each trial. */
static int delay;
static void fork_beside_first_call(void) {
    pthread_t first;
    CHECK(!pthread_create(&first, NULL, first_call, NULL));
    while (!is_calling) {}
    for (volatile int spin = 0; spin < 20000 * delay; spin++) {}
    CHECK(in_child(multiply_large) == 0);
    pthread_join(first, NULL);
}

static void forks_beside_first_calls(void) {
    for (delay = 0; delay < 60; delay++) CHECK(in_child(fork_beside_first_call) == 0);
}

/* The pool has started in one mode, and must follow the caller into others, and tell it of exceptions. */
static void floating_point_environment(void) {
    enum { N = 1 << 21 };
    static double x[N], y[N];
    for (int round = 0; round < 12; round++) {
        int is_up = round % 2, flushes = 0;
#ifdef __x86_64__
        flushes = round % 3 == 1;
        __builtin_ia32_ldmxcsr((__builtin_ia32_stmxcsr() & ~0x8040) | (flushes ? 0x8040 : 0));
#endif
        for (int i = 0; i < N; i++) x[i] = i % 2 ? 1e-310 : 1e-30, y[i] = i % 2 ? 0 : 1;
        x[N - 2] = 1e308;
        fesetround(is_up ? FE_UPWARD : FE_TONEAREST), feclearexcept(FE_ALL_EXCEPT);
        cblas_daxpy(N, 2, x, 1, y, 1);
        CHECK(fetestexcept(FE_OVERFLOW) && !fetestexcept(FE_INVALID));
        for (int i = 0; i < N - 2; i += 2) CHECK((y[i] > 1) == is_up && !memcmp(y + i + 1, DOUBLE(0), 8) == flushes);
    }
}

/* A program that waits for a signal is not killed by it through one of our threads. */
static void signals(void) {
    sigset_t set;
    int got;
    start_a_pool();
    sigemptyset(&set), sigaddset(&set, SIGTERM), pthread_sigmask(SIG_BLOCK, &set, NULL);
    kill(getpid(), SIGTERM), usleep(20000);
    CHECK(!sigwait(&set, &got) && got == SIGTERM);
}

static void count_threads(void) { multiply(400, 1), printf("%d %d", warpblas_get_num_threads(), thread_count()); }
static void limit_threads(void) { warpblas_set_num_threads(1), count_threads(), warpblas_set_num_threads(3), count_threads(); }

/* Doubles that start 4 bytes into a buffer. The largest take several threads. */
static void misaligned(void) {
    for (int n = 3; n <= (strcmp(getenv("WARPBLAS_DEVICE"), "cpu") ? 3 : 300); n *= 10) {
        char *memory = malloc(16 * n * n + 4);
        double *a = (double *)(memory + 4), *c = a + n * n;
        for (int i = 0; i < n * n; i++) memcpy(a + i, DOUBLE(2), 8);
        cblas_dgemm(COL, NO, NO, n, n, n, 1, a, n, a, n, 0, c, n);
        CHECK(cblas_ddot(n * n, c, 1, a, 1) == 8.0 * n * n * n);
        cblas_drotg(a, a + 1, a + 2, a + 3);
        CHECK(fabs(cblas_dnrm2(2, a + 2, 1) - 1) < 1e-15);
    }
}

static void *on_little_stack(void *_) {
    static double complex a[300 * 300], b[300 * 300];
    int is_cpu = !strcmp(getenv("WARPBLAS_DEVICE"), "cpu");
    for (int n = 7; n <= (is_cpu ? 300 : 7); n *= 6) {
        cblas_zgemm(COL, YES, NO, n, n, n, &(double complex){1}, a, n, a, n, &(double complex){0}, b, n);
        cblas_dtrsm(COL, CblasLeft, LOWER, NO, CblasUnit, n, n, 1, (in)a, n, (double *)b, n);
        cblas_zherk(COL, UPPER, NO, n, n, 1, a, n, 0, b, n);
    }
    return NULL;
}

static void little_stack(void) {
    pthread_t thread;
    pthread_attr_t little;
    pthread_attr_init(&little), pthread_attr_setstacksize(&little, 64 << 10);
    CHECK(!pthread_create(&thread, &little, on_little_stack, NULL) && !pthread_join(thread, NULL));
}

/* Vectors that overlap get what a loop over their elements would give, at any length. */
static void shifts(void) {
    enum { N = 300000 };
    static double x[N + 1];
    for (int n = N; n >= 3; n /= 100) {
        for (int i = 0; i <= n; i++) x[i] = i;
        cblas_dcopy(n, x + 1, 1, x, 1);
        for (int i = 0; i < n; i++) CHECK(x[i] == i + 1);
        cblas_daxpy(n - 1, -1, x + 1, 1, x, 1);
        for (int i = 0; i < n - 1; i++) CHECK(x[i] == -1);
        cblas_daxpy(n - 2, 1, x, 1, x + 1, 1);
        for (int i = 0; i < n - 1; i++) CHECK(x[i] == -1 - i);
    }
}

/* LAPACK's routines have an `info` to return. */
static void bad_argument_of_lapack(void) { xerbla_("DGETRF", INT(4), 6), puts("returned"); }

static void no_room_for_threads(void) {
    static double x[1 << 20];
    for (int i = 0; i < 1 << 20; i++) x[i] = 1;
    multiply_small(), limit_memory(1 << 19);
    CHECK(cblas_dasum(1 << 20, x, 1) == 1 << 20);
    CHECK(thread_count() == 1);
}

static void zero_coefficients(void) {
    double a[] = {1, 2, 3, 4}, c[] = {NAN, NAN, NAN, NAN}, y[] = {NAN, NAN};
    cblas_dsyrk(COL, LOWER, NO, 2, 2, 1, a, 2, 0, c, 2);
    HOLDS(c, 10, 14, NAN, 20);
    cblas_dgemv(ROW, NO, 2, 2, 1, a, 2, a, 1, 0, y, 1);
    HOLDS(y, 5, 11);
    cblas_dgemm(COL, NO, NO, 2, 2, 2, 0, NULL, 2, NULL, 2, 0, c, 2);
    HOLDS(c, 0, 0, 0, 0);
    cblas_dgemv(COL, NO, 2, 0, 1, NULL, 2, NULL, 1, 0, y, 1);
    HOLDS(y, 5, 11);
    cblas_dgemm(COL, NO, NO, 2, 1, 0, 1, NULL, 2, NULL, 1, 2, y, 2);
    HOLDS(y, 10, 22);
    y[0] = NAN;
    cblas_dscal(2, 0, y, 1);
    CHECK(isnan(y[0]) && y[1] == 0);
    double z[] = {INFINITY, 1};
    cblas_zdscal(1, 2, z, 1);
    HOLDS(z, INFINITY, 2);
}

static void increments(void) {
    double x[] = {3, -4, 12}, y[] = {1, 2, 3};
    cblas_daxpy(3, 2, x, 1, y, 0);
    HOLDS(y, 23, 2, 3);
    cblas_dcopy(3, x, -1, y, 0);
    HOLDS(y, 3, 2, 3);
    cblas_dcopy(3, x + 2, 0, y, 1);
    HOLDS(y, 12, 12, 12);
    cblas_dswap(3, x, 1, y, 0);
    HOLDS(x, 12, 3, -4);
    cblas_dscal(3, 2, x, 0), cblas_dscal(3, 2, x, -1), cblas_dscal(-1, 2, x, 1);
    HOLDS(x, 12, 3, -4);
    CHECK(cblas_dnrm2(3, x, -1) == 13 && cblas_dnrm2(4, x, 0) == 24 && cblas_dnrm2(-1, NULL, 1) == 0);
    CHECK(cblas_dasum(3, x, 0) == 0 && cblas_dasum(3, x, -1) == 0);
    CHECK(idamax_(INT(2), x + 1, INT(1)) == 2 && cblas_idamax(2, x + 1, 1) == 1);
    CHECK(idamax_(INT(3), x, INT(-1)) == 0 && idamax_(INT(0), x, INT(1)) == 0 && cblas_idamax(0, x, 1) == 0);
    float complex u[] = {1 + 2 * I, 3}, v[] = {I, 2};
    CHECK(cdotc_(INT(2), u, INT(1), v, INT(-1)) == 2 - I);
}

/* In each place of a vector register, and in what is left after the last. */
static void edges_of_reductions(void) {
    for (int n = 2; n < 40; n++) {
        for (int place = 0; place < n; place++) {
            double x[40];
            for (int exponent = -1060; exponent <= 1000; exponent += 515) {
                memset(x, 0, sizeof x), x[place] = ldexp(3, exponent), x[(place + 1) % n] = ldexp(-4, exponent);
                CHECK(cblas_dnrm2(n, x, 1) == ldexp(5, exponent) && cblas_idamax(n, x, 1) == (place + 1) % n);
            }
            x[place] = INFINITY;
            CHECK(cblas_dnrm2(n, x, 1) == INFINITY && cblas_idamax(n, x, 1) == place);
            x[(place + 1) % n] = NAN;
            CHECK(isnan(cblas_dnrm2(n, x, 1)) && cblas_idamax(n, x, 1) == (place + 1) % n);
            for (int i = 0; i < n; i++) x[i] = i < place ? 1 : -2;
            CHECK(cblas_idamax(n, x, 1) == place);
        }
    }
}

/* The reference allows it, since it goes an element at a time. */
static void one_vector_twice(void) {
    double x[] = {1, 2, 3};
    cblas_daxpy(3, 2, x, 1, x, 1);
    cblas_dswap(3, x, 1, x, 1);
    cblas_dcopy(3, x, 1, x, 1);
    HOLDS(x, 3, 6, 9);
}

static void extensions(void) {
    double a[] = {1, 2, 3, 4}, b[] = {5, 6, 7, 8}, c[] = {NAN, NAN, -1, NAN};
    cblas_dgemmtr(ROW, UPPER, NO, YES, 2, 2, 1, a, 2, b, 2, 0, c, 2);
    HOLDS(c, 17, 23, -1, 53);
    cblas_dgemmt(COL, UPPER, NO, NO, 2, 2, 1, a, 2, b, 2, 0, c, 2);
    HOLDS(c, 23, 23, 31, 46);
    cblas_daxpby(2, 2, a, -1, 3, b, 2);
    HOLDS(b, 19, 6, 23, 8);
}

static void rotations(void) {
    for (int exponent = -1070; exponent <= 1020; exponent += 95) {
        double unit = ldexp(1, exponent), a = 3 * unit, b = -4 * unit, c, s;
        cblas_drotg(&a, &b, &c, &s);
        NEAR(a, -5 * unit), NEAR(b, -5. / 3), NEAR(c, -0.6), NEAR(s, 0.8);
        double complex f = 3 * unit * I, g = 4 * unit, t;
        cblas_zrotg(&f, &g, &c, &t);
        NEAR(f, 5 * unit * I), NEAR(c, 0.6), NEAR(t, 0.8 * I);
    }
    /* Weights that take several rounds of rescaling: the rotation must still zero y and keep the norm. */
    for (double d = 1e-40; d < 1e41; d *= 1e20) {
        double d1 = d, d2 = 3 * d, x1 = 2, x = 2, y = 1, parameters[5];
        cblas_drotmg(&d1, &d2, &x1, y, parameters);
        cblas_drotm(1, &x, 1, &y, 1, parameters);
        NEAR(x, x1), NEAR(d1 * x * x, 7 * d);
        CHECK(d2 * y * y <= 1e-28 * d);
    }
}

/* LAPACK's symmetric factorisations update with the reciprocal of a pivot, whose square may be out of range. */
static void pivots(void) {
    for (int exponent = -900; exponent <= 900; exponent += 1800) {
        double pivot = ldexp(1, exponent), x[] = {pivot, 2 * pivot}, a[] = {0, 0, 0, 0};
        cblas_dsyr(COL, LOWER, 2, 1 / pivot, x, 1, a, 2);
        HOLDS(a, pivot, 2 * pivot, 0, 4 * pivot);
    }
}

static void bad_arguments(void) {
    double y[] = {7};
    dgemv_("n", INT(2), INT(-1), DOUBLE(1), y, INT(1), y, INT(0), DOUBLE(0), y, INT(1));
    cblas_dgemm(ROW, NO, NO, 1, 1, 2, 1, y, 1, y, 1, 0, y, 1);
    cblas_dgemm(0, NO, NO, 1, 1, 1, 1, y, 1, y, 1, 0, y, 1);
    HOLDS(y, 7);
}

#define CASE(name) if (!strcmp(argv[1], #name)) return name(), 0

int main(int argc, char **argv) {
    CHECK(argc == 2);
    CASE(threads); CASE(forks); CASE(fork_after_gpu); CASE(exit_handler); CASE(no_memory); CASE(no_room_for_threads);
    CASE(multiply_small); CASE(zero_coefficients); CASE(increments); CASE(extensions); CASE(rotations);
    CASE(pivots); CASE(one_vector_twice); CASE(by_tiles); CASE(bad_arguments);
    CASE(tight_memory); CASE(memory_for_some_threads); CASE(forks_beside_first_calls); CASE(floating_point_environment);
    CASE(signals); CASE(count_threads); CASE(limit_threads); CASE(misaligned); CASE(little_stack); CASE(shifts);
    CASE(bad_argument_of_lapack); CASE(edges_of_reductions);
    CHECK(!"a case has this name");
}
