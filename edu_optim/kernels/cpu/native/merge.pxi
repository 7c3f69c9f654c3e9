# Summing the slices of a sparse gradient that have the same index. One thread makes each sum, in
# the order in which its slices were listed.

def group(cnp.ndarray indices not None):
    """(ids, order, starts): ids[n] is listed at the positions order[starts[n] : starts[n + 1]]."""
    cdef Py_ssize_t count = cnp.PyArray_SIZE(indices), distinct = 0, k
    cdef const int64_t* given = <int64_t*>address(indices, count, 8, False)
    cdef cnp.ndarray ids = integers(count), order = integers(count), starts = integers(count + 1)
    cdef int64_t* id = <int64_t*>ids.data
    cdef int64_t* key = <int64_t*>order.data
    cdef int64_t* start = <int64_t*>starts.data
    cdef int64_t one = 1, shift = (<object>count).bit_length(), previous = -1
    cdef uint64_t all_bits = 0

    # Each position rides in the low bits of its index: far quicker than a stable argsort.
    for k in range(count):
        all_bits |= given[k]
        key[k] = <uint64_t>given[k] << shift | k
    if all_bits >> (63 - shift):
        raise IndexError(
            f"Indices from {indices.min()} to {indices.max()} cannot be rows of an array."
        )
    order.sort()
    for k in range(count):
        id[distinct], start[distinct] = key[k] >> shift, k
        distinct += key[k] >> shift != previous
        previous = key[k] >> shift
        key[k] &= (one << shift) - 1
    start[distinct] = count
    return ids[:distinct], order, starts[: distinct + 1]


cdef cnp.ndarray integers(cnp.npy_intp count):
    return cnp.PyArray_EMPTY(1, &count, cnp.NPY_INT64, 0)


cdef struct Merge:
    Stored rounded  # how each partial sum is
    uint64_t key
    bint is_double
    const char* values  # (outer, count, width)
    char* sums  # (outer, height, width)
    const int64_t* order
    const int64_t* starts
    Py_ssize_t count, height, width


cdef inline void merge_slice(const Merge* m, Py_ssize_t n, real* sums) noexcept nogil:
    cdef Py_ssize_t outer = 0 if n < m.height else n // m.height, row = n - outer * m.height
    cdef Py_ssize_t width = m.width, k, i, first, done
    cdef const real* values = <real*>m.values
    cdef real* total = sums + n * width
    cdef real zero = 0
    prefetch_bytes(<char*>total + AHEAD, min(width, TILE) * sizeof(real))
    for k in range(m.starts[row], m.starts[row + 1]):
        if k + 2 * ROWS_AHEAD < m.count:
            first = (outer * m.count + m.order[k + 2 * ROWS_AHEAD]) * width
            prefetch_bytes(<char*>(values + first), min(width, TILE) * sizeof(real) + 1)
        first = (outer * m.count + m.order[k]) * width
        if k == m.starts[row]:
            for i in range(width):
                total[i] = zero + values[first + i]
        else:
            for i in range(width):
                total[i] += values[first + i]
        done = 0
        while real is float and m.rounded.kind != WIDE and done < width:
            store(&m.rounded, total + done, total + done, min(TILE, width - done), m.key, first + done)
            done += TILE


cdef void merge_share(const Merge* m, Py_ssize_t slices, int share, int shares) noexcept nogil:
    cdef Py_ssize_t n
    for n in range(slices * share // shares, slices * (share + 1) // shares):
        if m.is_double:
            merge_slice(m, n, <double*>m.sums)
        else:
            merge_slice(m, n, <float*>m.sums)
