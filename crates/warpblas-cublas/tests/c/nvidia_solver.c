/* Stands in for NVIDIA's libcusolver.so.12: it keeps a handle's stream, and factors nothing. */

#include <stdlib.h>

typedef struct { void *stream; } Handle;

int cusolverDnCreate(Handle **handle) { return *handle = calloc(1, sizeof(Handle)), 0; }
int cusolverDnSetStream(Handle *handle, void *stream) { return handle->stream = stream, 0; }
int cusolverDnGetStream(Handle *handle, void **stream) { return *stream = handle->stream, 0; }

#define ROUTINE(name) int cusolverDn##name() { return 123; }
ROUTINE(Dgetrf) ROUTINE(Dgetrs) ROUTINE(Dpotrf) ROUTINE(Dpotrs) ROUTINE(DpotrfBatched) ROUTINE(DpotrsBatched)
ROUTINE(Dgeqrf) ROUTINE(Dorgqr) ROUTINE(Dormqr) ROUTINE(Zunmqr) ROUTINE(Xpotrf)

/* Its status shows that the last arguments came through. */
int cusolverDnXgeqrf(Handle *handle, void *options, long m, long n, int a_type, void *a, long lda, int tau_type,
                     void *tau, int compute, void *buffer, size_t bytes, void *on_host, size_t host_bytes, int *info) {
    return 100 + bytes + host_bytes;
}
