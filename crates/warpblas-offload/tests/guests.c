/* With OWNER, a BLAS and LAPACK whose results say which library was called; its integers are INTEGER.
   With CLIENT, a library that calls one. Otherwise a program that loads clients as Python does, each in a scope of its own. */

#include <dlfcn.h>
#include <stdio.h>

#ifdef OWNER
void dgemm_(char *transa, char *transb, INTEGER *m, INTEGER *n, INTEGER *k, double *alpha, double *a, INTEGER *lda,
            double *b, INTEGER *ldb, double *beta, double *c, INTEGER *ldc, size_t first, size_t second) {
    *c = first == 11 && second == 22 ? OWNER : -1;
}
void cblas_dsyrk(int order, int uplo, int trans, INTEGER n, INTEGER k, double alpha, double *a, INTEGER lda, double beta,
                 double *c, INTEGER ldc) {
    *c = OWNER + alpha + beta + ldc;
}
void dpotrf_(char *uplo, INTEGER *n, double *a, INTEGER *lda, INTEGER *info) {
    *info = *n < 0 ? -2 : 0;
    if (*n > 0) *a = OWNER;
}
#elif defined CLIENT
void dgemm_(char *, char *, INTEGER *, INTEGER *, INTEGER *, double *, double *, INTEGER *, double *, INTEGER *, double *,
            double *, INTEGER *, size_t, size_t);
void cblas_dsyrk(int, int, int, INTEGER, INTEGER, double, double *, INTEGER, double, double *, INTEGER);
void dpotrf_(char *, INTEGER *, double *, INTEGER *, INTEGER *);

void calls(void) {
    INTEGER one = 1, illegal = -1, infos[3] = {-9, -9, -9};
    double a = 3, c = 1, d = 1, square = 16, negative = -16;
    dgemm_("N", "N", &one, &one, &one, &a, &a, &one, &a, &one, &a, &c, &one, 11, 22);
    cblas_dsyrk(101, 121, 111, 1, 1, 2, &a, 1, 4, &d, 1);
    dpotrf_("L", &one, &square, &one, infos);
    dpotrf_("L", &one, &negative, &one, infos + 1);
    dpotrf_("L", &illegal, &square, &one, infos + 2);
    printf("%g %g %g %g; %ld %ld %ld\n", c, d, square, negative, (long)infos[0], (long)infos[1], (long)infos[2]);
}
#else
int main(int count, char **clients) {
    void *loaded[8];
    for (int index = 1; index < count; index++) loaded[index] = dlopen(clients[index], RTLD_NOW | RTLD_LOCAL);
    for (int index = 1; index < count; index++) ((void (*)(void))dlsym(loaded[index], "calls"))();
    return dlerror() != NULL;
}
#endif
