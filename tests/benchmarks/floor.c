/* The memory traffic of an optimizer step with no arithmetic to speak of: read a gradient, and
   read and write `count` other arrays. `ahead` is how many words to prefetch ahead, or 0. */
#include <math.h>
#include <stddef.h>
#include <stdint.h>

static inline void move(const uint32_t *grad, uint32_t **arrays, int count, size_t n, size_t ahead) {
    uint32_t *a = arrays[0], *b = arrays[1], *c = arrays[count - 1];
#pragma omp for schedule(static)
    for (size_t line = 0; line < n; line += 16) {
        if (ahead) {
            __builtin_prefetch(grad + line + ahead);
            __builtin_prefetch(a + line + ahead);
            __builtin_prefetch(b + line + ahead);
            if (count > 2) __builtin_prefetch(c + line + ahead);
        }
#pragma omp simd
        for (size_t i = line; i < line + 16; i++) {
            a[i] ^= grad[i];
            b[i] ^= grad[i];
            if (count > 2) c[i] ^= grad[i];
        }
    }
}

void move_bytes(const uint32_t *grad, uint32_t **arrays, int count, size_t n, size_t ahead) {
#pragma omp parallel num_threads(2)
    count == 2 ? move(grad, arrays, 2, n, ahead) : move(grad, arrays, 3, n, ahead);
}

/* One square root and `divisions` divisions for each of `n` elements, all inside the L1 cache. */
void divide(int divisions, size_t n) {
#pragma omp parallel num_threads(2)
    {
        float x[1024];
        for (int i = 0; i < 1024; i++) x[i] = i + 1.5f;
#pragma omp for schedule(static)
        for (size_t tile = 0; tile < n / 1024; tile++) {
            for (int i = 0; i < 1024; i++) x[i] = 3.3f / sqrtf(x[i]);
            for (int more = 1; more < divisions; more++)
                for (int i = 0; i < 1024; i++) x[i] = 2.2f / x[i];
            __asm__ volatile("" : : "r"(x) : "memory");
        }
    }
}

/* The memory traffic of a conversion: read `n` words, and write half of each. */
void halve(const uint32_t *in, uint16_t *out, size_t n) {
#pragma omp parallel for num_threads(2) schedule(static)
    for (size_t line = 0; line < n; line += 32) {
        __builtin_prefetch(in + line + 384);
        __builtin_prefetch(in + line + 400);
        __builtin_prefetch(out + line + 768);
#pragma omp simd
        for (size_t i = line; i < line + 32; i++) out[i] = in[i] >> 16;
    }
}
