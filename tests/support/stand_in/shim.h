// Just enough of CUDA for a host compiler to build the kernels and run them, thread after thread.
// The kernels share no memory between threads and never synchronize, so the order is free.

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __builtin_assume(condition)
#define memcpy __builtin_memcpy
#define fabsf __builtin_fabsf
#define fabs __builtin_fabs
#define sqrtf __builtin_sqrtf
#define sqrt __builtin_sqrt

struct alignas(16) uint4 { unsigned x, y, z, w; };
static struct { unsigned x; } blockIdx, threadIdx;

template <class T> T min(T a, T b) { return a < b ? a : b; }
template <class T> T max(T a, T b) { return a > b ? a : b; }
inline void __stwb(uint4* to, uint4 word) { *to = word; }

// As cuLaunchKernel does, take a pointer to each argument. Unlike it, check their number and sizes.
template <class... Parameters>
int run_grid(void (*kernel)(Parameters...), unsigned blocks, unsigned threads, void** arguments,
             const unsigned* sizes, unsigned count) {
    unsigned n = 0;
    if (count != sizeof...(Parameters) || !((sizeof(Parameters) == sizes[n++]) && ...)) return 1;
    struct Call {  // braces evaluate their arguments in order
        Call(void (*kernel)(Parameters...), Parameters... values) { kernel(values...); }
    };
    for (blockIdx.x = blocks; blockIdx.x--;) {
        for (threadIdx.x = threads; threadIdx.x--;) {
            n = 0;
            Call{kernel, *static_cast<Parameters*>(arguments[n++])...};
        }
    }
    return 0;
}
