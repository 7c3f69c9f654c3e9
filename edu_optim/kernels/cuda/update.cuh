// One step for many parameters. reference/executor.py says the same in NumPy.
//
// printer.py puts the formats and the policy before this text, and the body of `rule` after it.

struct Job {  // one row of the table that executor.py fills
    u64 first_block;
    u64 size;  // elements to visit: of the parameter, or of the gradient if it is lazy
    u64 is_packed;  // whether PACK elements at a time may be loaded
    u64 key;
    const u64* ids;  // a sparse gradient has `count` slices of `width` for each outer index
    u64 count, height, width;
    void* extra;  // the master copy or the remainder
    void* arrays[ARRAYS];  // numbered as in the Program
};

struct Scalars {
    real values[SCALARS + 1];  // C++ has no empty array
};

INLINE void rule(real* values, const real* scalars, Element element);

// N neighbouring items of an array, moved in 16-byte words if they fill any.
template <class F, int N>
struct Pack {
    using Stored = typename F::Stored;
    static constexpr int WORDS = (N * sizeof(Stored) + 15) / 16;
    Stored items[N];

    __device__ __forceinline__ void read(const void* array, u64 start) {
        const Stored* from = static_cast<const Stored*>(array) + start;
        __builtin_assume(__isGlobal(from));
        if constexpr (N == 1) {
            items[0] = *from;
        } else {
            uint4 words[WORDS];
            for (int n = 0; n < WORDS; n++) words[n] = reinterpret_cast<const uint4*>(from)[n];
            memcpy(items, words, sizeof(items));
        }
    }

    __device__ __forceinline__ void write(void* array, u64 start) const {
        Stored* to = static_cast<Stored*>(array) + start;
        __builtin_assume(__isGlobal(to));
        if constexpr (N == 1) {
            *to = items[0];
        } else {
            uint4 words[WORDS];
            memcpy(words, items, sizeof(items));
            // __stwb is an ordinary store that the compiler cannot split into smaller ones
            for (int n = 0; n < WORDS; n++) __stwb(reinterpret_cast<uint4*>(to) + n, words[n]);
        }
    }
};

constexpr u64 ABSENT = ~0ull;

// Where an element of a sparse gradient belongs in the parameter.
INLINE u64 place_in_param(const Job& job, u64 offset) {
    const u64 slice = offset / job.width;
    const u64 row = slice / job.count * job.height + job.ids[slice % job.count];
    return row * job.width + offset % job.width;
}

// Where an element of the parameter is in a sparse gradient, or ABSENT.
INLINE u64 place_in_gradient(const Job& job, u64 index) {
    const u64 row = index / job.width, id = row % job.height;
    u64 low = 0, high = job.count;
    while (low < high) {
        const u64 middle = (low + high) / 2;
        if (job.ids[middle] < id) low = middle + 1;
        else high = middle;
    }
    if (low == job.count || job.ids[low] != id) return ABSENT;
    return (row / job.height * job.count + low) * job.width + index % job.width;
}

template <int N>
INLINE void update_elements(const Job& job, const Scalars& scalars, u64 at) {
    const u64 start = LAYOUT == Layout::lazy ? place_in_param(job, at) : at;
    const u64 grad_start = LAYOUT == Layout::exact ? place_in_gradient(job, at) : at;
    Pack<Param, N> param;
    Pack<Grad, N> grad = {};
    Pack<Extra, N> extra;
    Pack<State, N> state[ARRAYS];  // the first two are not used

    param.read(job.arrays[0], start);
    if (LAYOUT != Layout::exact || grad_start != ABSENT) grad.read(job.arrays[1], grad_start);
    if (UPDATE != DIRECT) extra.read(job.extra, start);
#pragma unroll
    for (int a = 2; a < ARRAYS; a++) state[a].read(job.arrays[a], start);

#pragma unroll(STEPWISE ? 1 : N)  // unrolled, a stepwise rule takes seconds to compile
    for (int i = 0; i < N; i++) {
        const Element element = {Param::codec(ROUNDING), job.key, u32(start + i)};
        const auto random = [&](int stream) {
            return random_bits(next_key(job.key, stream), element.index);
        };
        real values[ARRAYS] = {Param::load(param.items[i]), Grad::load(grad.items[i])};
        if (UPDATE != DIRECT) {
            values[0] = full_value(element.codec, UPDATE, values[0], Extra::load(extra.items[i]));
        }
#pragma unroll
        for (int a = 2; a < ARRAYS; a++) values[a] = State::load(state[a].items[i]);

        rule(values, scalars.values, element);

        param.items[i] = Param::store<ROUNDING>(values[0], random(PARAM_STREAM));
        if (UPDATE == KAHAN) values[0] -= Param::load(param.items[i]);
        extra.items[i] = Extra::store<ROUNDING>(values[0], random(REMAINDER_STREAM));
#pragma unroll
        for (int a = 2; a < ARRAYS; a++) {
            state[a].items[i] = State::store<STATE_ROUNDING>(values[a], random(a));
        }
    }

    param.write(job.arrays[0], start);
    if (UPDATE != DIRECT) extra.write(job.extra, start);
#pragma unroll
    for (int a = 2; a < ARRAYS; a++) state[a].write(job.arrays[a], start);
}

// Each block updates CHUNK elements of one job. Neighbouring threads take neighbouring packs.
extern "C" __global__ void __launch_bounds__(THREADS)
kernel(const Job* __restrict__ jobs, int count, const Scalars scalars) {
    int low = 0, high = count;
    while (high - low > 1) {
        const int middle = (low + high) / 2;
        if (jobs[middle].first_block <= blockIdx.x) low = middle;
        else high = middle;
    }
    const Job job = jobs[low];
    const u64 start = (blockIdx.x - job.first_block) * CHUNK;
    const u32 size = min(job.size - start, u64(CHUNK));
    const u32 packed = job.is_packed ? size / PACK * PACK : 0;
#pragma unroll 1
    for (u32 at = threadIdx.x * PACK; at < packed; at += THREADS * PACK) {
        update_elements<PACK>(job, scalars, start + at);
    }
#pragma unroll 1
    for (u32 at = packed + threadIdx.x; at < size; at += THREADS) {
        update_elements<1>(job, scalars, start + at);
    }
}
