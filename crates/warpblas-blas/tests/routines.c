/* Every routine of two BLAS libraries side by side.

     cc -O2 routines.c -o routines -ldl -lm
     ./routines compare LIBRARY PEER                  drawn sizes, flags, increments and alignments
     ./routines time LIBRARY PEER [PREFIX [FILTER]]   the least time of many; PREFIX starts the peer's symbols

   Time them with WARPBLAS_DEVICE=cpu and OMP_NUM_THREADS=1. */

#include <dlfcn.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* The names in the four types, and the arguments:
   u uplo, t trans, T trans without C, H trans without T, d diag, s side, m n k sizes, w a band's width,
   a b alpha and beta, r a real scalar, M a matrix and its leading dimension, P a packed one, V a vector and its
   increment, F the same running forwards, R rotm's parameters, G a scalar that is written. */
static const struct { const char *names, *arguments; char result; } ROUTINES[] = {
    {"scopy dcopy ccopy zcopy", "nVV"}, {"sswap dswap cswap zswap", "nVV"}, {"sscal dscal cscal zscal", "naF"},
    {"- - csscal zdscal", "nrF"}, {"saxpy daxpy caxpy zaxpy", "naVV"}, {"srot drot csrot zdrot", "nVVrr"},
    {"srotm drotm - -", "nVVR"}, {"srotg drotg crotg zrotg", "GGGG"}, {"sdot ddot cdotu zdotu", "nVV", 'e'},
    {"- - cdotc zdotc", "nVV", 'e'}, {"snrm2 dnrm2 scnrm2 dznrm2", "nF", 'r'}, {"sasum dasum scasum dzasum", "nF", 'r'},
    {"isamax idamax icamax izamax", "nF", 'i'}, {"dsdot - - -", "nVV", 'd'},
    {"sgemv dgemv cgemv zgemv", "tmnaMVbV"}, {"sgbmv dgbmv cgbmv zgbmv", "tmnwwaMVbV"},
    {"ssymv dsymv chemv zhemv", "unaMVbV"}, {"ssbmv dsbmv chbmv zhbmv", "unwaMVbV"}, {"sspmv dspmv chpmv zhpmv", "unaPVbV"},
    {"strmv dtrmv ctrmv ztrmv", "utdnMV"}, {"stbmv dtbmv ctbmv ztbmv", "utdnwMV"}, {"stpmv dtpmv ctpmv ztpmv", "utdnPV"},
    {"strsv dtrsv ctrsv ztrsv", "utdnMV"}, {"stbsv dtbsv ctbsv ztbsv", "utdnwMV"}, {"stpsv dtpsv ctpsv ztpsv", "utdnPV"},
    {"sger dger cgeru zgeru", "mnaVVM"}, {"- - cgerc zgerc", "mnaVVM"}, {"ssyr dsyr cher zher", "unrVM"},
    {"sspr dspr chpr zhpr", "unrVP"}, {"ssyr2 dsyr2 cher2 zher2", "unaVVM"}, {"sspr2 dspr2 chpr2 zhpr2", "unaVVP"},
    {"sgemm dgemm cgemm zgemm", "ttmnkaMMbM"}, {"ssymm dsymm csymm zsymm", "sumnaMMbM"}, {"- - chemm zhemm", "sumnaMMbM"},
    {"ssyrk dsyrk csyrk zsyrk", "uTnkaMbM"}, {"- - cherk zherk", "uHnkrMrM"}, {"ssyr2k dsyr2k csyr2k zsyr2k", "uTnkaMMbM"},
    {"- - cher2k zher2k", "uHnkaMMrM"}, {"strmm dtrmm ctrmm ztrmm", "sutdmnaMM"}, {"strsm dtrsm ctrsm ztrsm", "sutdmnaMM"},
};

enum { MOST = 1030, BYTES = 16 * MOST * MOST + 64 };

typedef struct {
    char name[16], result, text[96];
    int part, parts, count, integers[20];
    double scalars[20][5];
    void *words[20];
    struct { char *start; size_t parts; } arrays[4];
} Call;

static int draw(int count) { return random() % count; }
static double get(const Call *call, const char *from, size_t index) {
    float single; double value;
    if (call->part == 8) return memcpy(&value, from + 8 * index, 8), value;
    return memcpy(&single, from + 4 * index, 4), single;
}
static void set(const Call *call, void *to, size_t index, double value) {
    memcpy((char *)to + call->part * index, call->part == 8 ? (void *)&value : &(float){value}, call->part);
}

/* A call of this order and width. With `flags` below zero all is drawn; otherwise its bits pick the flags. Triangles
   are nearly diagonal, so that solves are well conditioned, and so that a call can be repeated in place. */
static void prepare(Call *call, const char *arguments, char *memory, int order, int width, int flags) {
    int drawn = flags < 0, sizes[3] = {order, order, order}, widths = 0, is_lower = 0, arrays = 0, word = 0;
    int is_triangular = strchr(arguments, 'd') != NULL, is_band = strchr(arguments, 'w') != NULL;
    char *text = call->text;
    for (int i = 0; drawn && i < 3; i++) sizes[i] = draw(3) ? 1 + draw(order) : order;
    memset(call->arrays, 0, sizeof call->arrays);
    *text = 0;
    for (const char *kind = arguments; *kind; kind++, word++) {
        const char *letters = *kind == 'u' ? "UL" : *kind == 't' ? "NTC" : *kind == 'T' ? "NT" : *kind == 'H' ? "NC"
                            : *kind == 'd' ? "NU" : *kind == 's' ? "LR" : NULL;
        int *integer = call->words[word] = &call->integers[word];
        if (letters) {
            *integer = letters[drawn ? draw(strlen(letters)) : *kind == 'd' ? 0 : flags & 1];
            flags >>= *kind != 'd';
            if (*kind == 'u') is_lower = *integer == 'L';
            text += sprintf(text, "%c", *integer);
        } else if (strchr("mnkw", *kind)) {
            *integer = *kind != 'w' ? sizes[strchr("mnk", *kind) - "mnk"] : drawn ? draw(width + 1) : widths ? 0 : width;
            widths += *kind == 'w' ? *integer : 0;
            if (drawn || *kind == 'w') text += sprintf(text, " %c%d", *kind, *integer);
        } else if (strchr("abrRG", *kind)) {
            void *scalar = call->words[word] = call->scalars[word];
            int special = drawn ? draw(8) : *kind == 'b' || (is_triangular && *kind == 'a') ? 1 : 7;
            double re = special < 2 ? special : call->parts == 2 || *kind != 'a' ? 0.6 : -1, im = special < 3 ? 0 : 0.8;
            if (*kind == 'r' && !drawn) re = kind[1] == 'r' ? 0.6 : kind[-1] == 'r' ? 0.8 : -1;
            for (int i = 0; i < 5; i++) set(call, scalar, i, *kind == 'G' ? 1 + word + i : i == 1 || i == 2 ? im : re);
            if (*kind == 'R') set(call, scalar, 0, drawn ? draw(4) - 2 : -1), set(call, scalar, 2, -im);
        } else {
            int is_vector = strchr("VF", *kind) != NULL, n = sizes[1];
            int step = !drawn || draw(2) ? 1 : *kind == 'F' ? 3 : draw(2) ? -2 : 3;
            int ld = (is_band ? widths + 1 : order) + (drawn ? draw(3) : 0);
            size_t len = is_vector ? order * abs(step) : *kind == 'P' ? n * (n + 1) / 2 : ld * order;
            char *start = call->words[word] = memory + arrays * (size_t)BYTES + (drawn ? 4 * draw(4) : 320 * arrays);
            double size = is_triangular && !arrays ? (drawn ? 0.5 / order : 1e-9) : 1;
            for (size_t i = 0; i < len * call->parts + 4; i++) set(call, start, i, size * (draw(2001) - 1000) / 1000);
            for (int j = 0; is_triangular && !arrays && j < (*kind == 'P' ? n : order); j++) {
                size_t at = *kind == 'P' ? (is_lower ? j * n - j * (j - 1) / 2 : j * (j + 3) / 2)
                          : j * ld + (!is_band ? j : is_lower ? 0 : widths);
                set(call, start, at * call->parts, drawn ? 1 + draw(3) : call->parts == 2 ? 0.6 : -1);
                if (call->parts == 2) set(call, start, at * 2 + 1, drawn ? draw(3) - 1 : 0.8);
            }
            call->arrays[arrays].start = start, call->arrays[arrays++].parts = len * call->parts + 4;
            if (*kind != 'P') word++, call->words[word] = &call->integers[word], call->integers[word] = is_vector ? step : ld;
            if (drawn) text += sprintf(text, " %c%d", *kind, is_vector ? step : ld);
        }
    }
    /* The hidden lengths of the flags. */
    for (call->count = word; word < 20; word++) call->words[word] = (void *)1;
}

#define CALL(type) ((type(*)(void *, ...))function)(w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7], w[8], w[9], w[10], \
                                                    w[11], w[12], w[13], w[14])
static double _Complex make(const Call *call, void *function) {
    void *const *w = call->words;
    if (!call->result) return CALL(void), 0;
    if (call->result == 'i') return CALL(int);
    if (call->result == 'e' && call->parts == 2) return call->part == 4 ? CALL(float _Complex) : CALL(double _Complex);
    return call->part == 4 && call->result != 'd' ? CALL(float) : CALL(double);
}

static int compare(Call *ours, const char *arguments, void *functions[2], char *memory[2]) {
    Call theirs = *ours, *calls[2] = {ours, &theirs};
    int level = strlen(arguments) > 8 && strchr(arguments, 'V') == NULL ? 3 : strpbrk(arguments, "MP") ? 2 : 1;
    for (int round = 0; round < 150; round++) {
        int order = round < 40 ? 1 + round : round < 146 ? 1 + draw(72) : level == 1 ? 20000 + draw(99) : 120 + draw(100);
        int seed = random();
        double _Complex results[2];
        for (int side = 0; side < 2; side++) {
            srandom(seed);
            prepare(calls[side], arguments, memory[side], order, round % 5 ? 5 : 40, -1);
            results[side] = make(calls[side], functions[side]);
        }
        double bound = (ours->part == 4 ? 0x1p-23 : 0x1p-52) * (8 + order) * 4, difference = results[0] - results[1];
        int agree = fabs(difference) + fabs(__imag__(results[0] - results[1])) <= bound * (1 + fabs((double)results[1]));
        for (int array = 0; array < 4; array++)
            for (size_t i = 0; i < ours->arrays[array].parts; i++)
                agree &= fabs(get(ours, ours->arrays[array].start, i) - get(ours, theirs.arrays[array].start, i)) <= bound;
        for (int word = 0; *arguments == 'G' && word < 4; word++)
            for (int i = 0; i < 2; i++) agree &= fabs(get(ours, ours->words[word], i) - get(ours, theirs.words[word], i)) <= bound;
        if (!agree) return printf("%s %s differs\n", ours->name, ours->text), 1;
    }
    return 0;
}

static double now(clockid_t clock) {
    struct timespec time;
    return clock_gettime(clock, &time), time.tv_sec * 1e9 + time.tv_nsec;
}

/* Prints the worst flags at each order. Up to order 64 a call may take 1.5 times the peer's time and 30 ns more, and
   above that it must have 0.7 of the peer's speed. */
static int measure(Call *call, const char *arguments, void *functions[2], char *memory, int *rows) {
    static const int ORDERS[] = {1, 2, 3, 4, 7, 8, 13, 16, 27, 32, 50, 64, 100, 256, 1024};
    int flags = 0, missed = 0, is_band = strchr(arguments, 'w') != NULL, is_cubic = !strchr(arguments, 'V') && strchr(arguments, 'M');
    for (const char *kind = arguments; *kind; kind++) flags += strchr("utTHs", *kind) != NULL;
    printf("%-7s", call->name);
    for (int index = 0; index < (*arguments == 'G' ? 1 : 15); index++) {
        int order = ORDERS[index], is_long = is_cubic && order == 1024;
        /* On a busy machine no long call runs without a break. CPU time leaves those out, but is slow to read. */
        clockid_t clock = is_cubic && order > 100 ? CLOCK_THREAD_CPUTIME_ID : CLOCK_MONOTONIC;
        double worst = 0, shown[2];
        char text[96];
        for (int pick = 0; pick < (is_long ? 1 : 1 << flags) * (is_band ? 3 : 1); pick++) {
            double least[2] = {INFINITY, INFINITY};
            prepare(call, arguments, memory, order, (int[]){0, 2, 7}[pick >> flags], pick);
            for (int turn = 0, repeats = 1; turn < (is_long ? 4 : order > 64 ? 16 : 40); turn++) {
                double start = now(clock);
                for (int i = 0; i < repeats; i++) make(call, functions[turn % 2]);
                least[turn % 2] = fmin(least[turn % 2], (now(clock) - start) / repeats);
                if (turn % 2) repeats = 1 + 2e4 / fmax(least[0], least[1]);
            }
            double share = least[0] / (order <= 64 ? 1.5 * least[1] + 30 : least[1] / 0.7);
            if (share > worst) worst = share, memcpy(shown, least, sizeof least), strcpy(text, call->text);
        }
        printf(worst > 1 ? " [%d %s: %.0f/%.0f]" : " %d%.0s:%.0f/%.0f", order, text, shown[0], shown[1]);
        missed += worst > 1, ++*rows;
    }
    return puts(""), missed;
}

int main(int count, char **words) {
    if (count < 4) return fputs("usage: routines compare|time LIBRARY PEER [PREFIX [FILTER]]\n", stderr), 2;
    void *libraries[2];
    for (int side = 0; side < 2; side++)
        if (!(libraries[side] = dlopen(words[2 + side], RTLD_NOW))) return fprintf(stderr, "%s\n", dlerror()), 2;
    char *memory[2] = {aligned_alloc(64, 4 * BYTES), aligned_alloc(64, 4 * BYTES)};
    int is_timed = !strcmp(words[1], "time"), failures = 0, rows = 0;
    if (is_timed) puts("order:ours/peer in ns, for the worst flags; in brackets if it misses");
    for (size_t routine = 0; routine < sizeof ROUTINES / sizeof *ROUTINES; routine++) {
        const char *names = ROUTINES[routine].names, *arguments = ROUTINES[routine].arguments;
        for (int type = 0, read; type < 4; type++, names += read) {
            Call call = {.part = type % 2 ? 8 : 4, .parts = 1 + type / 2, .result = ROUTINES[routine].result};
            void *functions[2];
            char symbol[64];
            sscanf(names, "%s%n", call.name, &read);
            if (*call.name == '-' || (count > 5 && !strstr(call.name, words[5]))) continue;
            for (int side = 0; side < 2; side++) {
                snprintf(symbol, sizeof symbol, "%s%s_", side && count > 4 ? words[4] : "", call.name);
                if (!(functions[side] = dlsym(libraries[side], symbol))) return fprintf(stderr, "%s\n", dlerror()), 2;
            }
            failures += is_timed ? measure(&call, arguments, functions, memory[0], &rows) : (rows++, compare(&call, arguments, functions, memory));
        }
    }
    printf("%d of %d %s\n", rows - failures, rows, is_timed ? "are quick enough" : "routines agree");
    return failures > 0;
}
