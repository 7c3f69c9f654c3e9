// Sums of the slices that share an index. Each thread adds up one element of the result by itself,
// in the order that the slices were given, so there are no atomics and the bits never vary.
//
// `values` is (outer, count, width) and `sums` is (outer, height, width). Row r of the sums takes
// the slices order[starts[r]] to order[starts[r + 1] - 1].

extern "C" __global__ void kernel(
    const Source::Stored* __restrict__ values, Source::Stored* __restrict__ sums,
    const u64* __restrict__ order, const u64* __restrict__ starts,
    u64 size, u64 count, u64 height, u64 width, u64 key
) {
    const u64 index = u64(blockIdx.x) * THREADS + threadIdx.x;
    if (index >= size) return;
    const u64 column = index % width, row = index / width % height, outer = index / width / height;
    Source::Stored total = 0;
    for (u64 n = starts[row]; n < starts[row + 1]; n++) {
        const u64 from = (outer * count + order[n]) * width + column;
        total = Target::load(Target::store<ROUNDING>(total + values[from], random_bits(key, from)));
    }
    sums[index] = total;
}
