/* cuBLAS's declarations: NVIDIA's own with -DNVIDIA_HEADERS, and otherwise made up from the arguments of each call. */

#include <stddef.h>
#include <stdint.h>

#define NOTHING()
#define SCAN(...) SCAN_3(SCAN_3(SCAN_3(__VA_ARGS__)))
#define SCAN_3(...) SCAN_2(SCAN_2(SCAN_2(__VA_ARGS__)))
#define SCAN_2(...) SCAN_1(SCAN_1(__VA_ARGS__))
#define SCAN_1(...) __VA_ARGS__
#define TYPES_AGAIN() TYPES
#define TYPES(first, ...) __typeof__(first) __VA_OPT__(, TYPES_AGAIN NOTHING()()(__VA_ARGS__))

/* Calls a function that no C header declares. */
#define UNDECLARED(Result, name, ...) \
    ({ \
        extern char name##_symbol[] __asm__(#name); \
        ((Result(*)(__VA_OPT__(SCAN(TYPES(__VA_ARGS__)))))(uintptr_t)name##_symbol)(__VA_ARGS__); \
    })

#ifdef NVIDIA_HEADERS
#include <cublas.h>
/* All that cublas_v2.h adds is macros that hide the legacy names. */
#define CUBLAS_V2_H_
#include <cublasXt.h>
#define CALL(Result, name, ...) name(__VA_ARGS__)
#else
typedef void *cublasHandle_t, *cublasXtHandle_t, *cudaStream_t;
typedef struct { float x, y; } cuComplex;
typedef struct { double x, y; } cuDoubleComplex;
#define CALL UNDECLARED
#endif

#define STATUS(name, ...) CALL(int, name, __VA_ARGS__)

enum { F32 = 0, F64 = 1, F16 = 2, I8 = 3, C32 = 4, C64 = 5, I32 = 10, BF16 = 14 };
enum { SUM_F16 = 64, SUM_F32 = 68, SUM_F32_PEDANTIC = 69, SUM_F64 = 70, SUM_I32 = 72, SUM_TF32 = 77 };
