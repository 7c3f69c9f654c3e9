# The codecs on their own, for whole arrays.

cdef struct Conversion:
    Stored source, target
    const char* values
    char* out
    Py_ssize_t size
    uint64_t key


cdef void convert_chunk(const Conversion* c, Py_ssize_t chunk, real* tile) noexcept nogil:
    cdef Py_ssize_t start = chunk * CHUNK, stop = min(start + CHUNK, c.size), n
    cdef char* out
    while start < stop:
        n, out = min(TILE, stop - start), c.out + start * c.target.size
        prefetch_bytes(c.values + start * c.source.size + AHEAD, n * c.source.size)
        prefetch_bytes(out + AHEAD, n * c.target.size)
        if c.target.kind == WIDE:  # decode straight into the result
            store(&c.target, load(&c.source, c.values, start, n, <real*>out), out, n, 0, 0)
        else:
            store(&c.target, load(&c.source, c.values, start, n, tile), out, n, c.key, start)
        start += n


cdef void convert_any_chunk(const Conversion* c, Py_ssize_t chunk, bint is_double) noexcept nogil:
    cdef double[TILE] tile
    if is_double:
        convert_chunk(c, chunk, <double*>tile)
    else:
        convert_chunk(c, chunk, <float*>tile)


@cython.final
cdef class Converter:
    """Converts arrays from one format to another. With `held`, the results stay in float32."""

    cdef Stored source, target
    cdef bint is_double

    def __cinit__(self, source, target, str rounding, bint held):
        wide = target if target.bits == 64 else source.wide
        self.source = stored_as(source, "nearest", wide)
        self.target = stored_as(target, rounding, wide, held)
        self.is_double = wide.bits == 64

    def convert(self, cnp.ndarray values not None, out, uint64_t key, int threads):
        cdef Conversion c
        c.source, c.target, c.size, c.key = self.source, self.target, cnp.PyArray_SIZE(values), key
        c.values = address(values, c.size, c.source.size, False)
        c.out = address(out, c.size, c.target.size, True)
        cdef Py_ssize_t chunk, chunks = (c.size + CHUNK - 1) // CHUNK
        threads = threads_for(c.size // 4, threads)
        with nogil:
            if threads == 1:
                for chunk in range(chunks):
                    convert_any_chunk(&c, chunk, self.is_double)
            else:
                for chunk in prange(chunks, num_threads=threads, schedule="guided"):
                    convert_any_chunk(&c, chunk, self.is_double)

    def sum_rows(self, cnp.ndarray values, order, starts, cnp.ndarray out, uint64_t key, int threads):
        """Make slice n of `out` the sum of the slices order[starts[n] : starts[n + 1]] of `values`.

        Both are wide and shaped (outer, slices, width). Each partial sum is rounded to the target.
        """
        cdef Merge m
        cdef Py_ssize_t outer = values.shape[0]
        cdef int share
        m.rounded, m.key, m.is_double = self.target, key, self.is_double
        m.count, m.height, m.width = values.shape[1], out.shape[1], values.shape[2]
        m.values = address(values, outer * m.count * m.width, self.source.size, False)
        m.sums = address(out, outer * m.height * m.width, self.source.size, True)
        m.order = <int64_t*>address(order, m.count, 8, False)
        m.starts = <int64_t*>address(starts, m.height + 1, 8, False)
        threads = threads_for(cnp.PyArray_SIZE(values), threads)
        with nogil:
            if threads == 1:
                merge_share(&m, outer * m.height, 0, 1)
            else:
                for share in prange(8 * threads, num_threads=threads, schedule="guided"):
                    merge_share(&m, outer * m.height, share, 8 * threads)
