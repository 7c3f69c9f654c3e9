# A sparse gradient in an update: spread out into a tile, or followed slice by slice.

cdef inline Py_ssize_t slice_start(const Job* job, Py_ssize_t k) noexcept nogil:
    """Where the sparse gradient's slice `k` begins in the parameter."""
    if k < job.count:
        return job.ids[k] * job.width
    return (k // job.count * job.height + job.ids[k % job.count]) * job.width


cdef void scatter(const Job* job, Py_ssize_t start, Py_ssize_t n, real* tile) noexcept nogil:
    """Fill `tile` with the dense gradient that the sparse one stands for."""
    cdef const real* values = <real*>job.arrays[1]
    cdef Py_ssize_t k = 0, high = job.slices, middle, begin, low
    while k < high:  # find the first slice that ends after `start`
        middle = (k + high) // 2
        if slice_start(job, middle) + job.width <= start:
            k = middle + 1
        else:
            high = middle
    memset(tile, 0, n * sizeof(real))
    while k < job.slices and slice_start(job, k) < start + n:
        begin = slice_start(job, k)
        low, high = max(begin, start), min(begin + job.width, start + n)
        memcpy(tile + low - start, values + k * job.width + low - begin, (high - low) * sizeof(real))
        k += 1


cdef void update_slices(
    const Job* job, Scratch* scratch, Span* span, Py_ssize_t start, Py_ssize_t stop, real* values
) noexcept nogil:
    """Update where elements `start` to `stop` of a sparse gradient belong, and nowhere else."""
    cdef Py_ssize_t k = start // job.width, column = start % job.width, index, later
    cdef int a
    while start < stop:
        span.n = min(TILE, stop - start, job.width - column)
        index = slice_start(job, k) + column
        later = slice_start(job, min(k + ROWS_AHEAD, job.slices - 1)) + column
        if job.kernel.is_wide:
            for a in range(job.kernel.arrays):
                span.arrays[a] = job.arrays[a] + index * sizeof(real)
                span.upcoming[a] = job.arrays[a] + later * sizeof(real)
            span.arrays[1] = <char*>(values + start)
        else:
            look_ahead(job, span, later)
        span.upcoming[1] = <char*>(values + start) + AHEAD
        # A slice that starts inside a cache line ends in one more.
        prefetch_bytes(span.upcoming[0] + span.n * job.kernel.param.size - 1, 1)
        if job.kernel.is_wide:
            run_rule(job, scratch, span)
        else:
            update_tile(job, scratch, span, index, values + start)
        start, column = start + span.n, column + span.n
        if column == job.width:
            k, column = k + 1, 0
