/* Finds cuBLAS as JAX does, and prints whose function each lookup gives. */

#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

static void *look_up(void *library, const char *name) {
    Dl_info found;
    dlerror();
    void *function = dlsym(library, name);
    assert((function == NULL) == (dlerror() != NULL));
    printf("%s ", dladdr(function, &found) ? strrchr(found.dli_fname, '/') + 1 : "none");
    return function;
}

/* It is exported, so that only a lookup that starts after this program misses it. */
int only_in_the_program(void) { return 0; }

int main(void) {
    void *blas = dlopen("libcublas.so.13", RTLD_NOW), *lt = dlopen("libcublasLt.so.13", RTLD_NOW), *handle;
    int (*create)(void **) = look_up(blas, "cublasCreate_v2");
    int (*scal)(void *, int, float *, float *, int) = look_up(blas, "cublasSscal_v2");
    look_up(lt, "cublasLtMatmul");
    look_up(lt, "cublasLtCreate");
    look_up(blas, "cublasDscal_v2");
    /* Its handles would be no good to the library that we forward to. */
    look_up(dlopen("libcublas.so.12", RTLD_NOW), "cublasCreate_v2");
    /* From this program, the next library is the preloaded one. */
    look_up(RTLD_NEXT, "cublasDscal_v2");
    look_up(RTLD_NEXT, "only_in_the_program");
    look_up(RTLD_DEFAULT, "only_in_the_program");
    puts("");
    float two = 2, x = 3;
    assert(create(&handle) == 0 && scal(handle, 1, &two, &x, 1) == 0);
    printf("%g\n", x);
}
