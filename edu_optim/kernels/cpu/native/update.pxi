# One chunk of one parameter: load a tile, run the rule, store the tile.

cdef struct Job:
    const Recipe* recipe
    const void* scalars
    char* arrays[MAX_ARRAYS]  # numbered as in the Program
    char* extra  # the master copy or the remainder
    bint wide_grad
    uint64_t key
    uint64_t[MAX_ARRAYS] keys  # one random stream for each array
    Py_ssize_t size  # elements to update
    Py_ssize_t first_chunk
    # A sparse gradient has `slices` runs of `width` elements: `count` ids, once per outer index.
    bint sparse, lazy
    const int64_t* ids
    Py_ssize_t count, slices, height, width


cdef struct Scratch:  # one thread's own memory
    char* tiles  # one for each register, then one spare
    void** registers
    const void* scalars  # whose values the scalar registers hold now


cdef inline int item_size(const Job* job, int array) noexcept nogil:
    if array == 1 and job.wide_grad:
        return 8 if job.recipe.is_double else 4
    return job.recipe.param.size if array < 2 else job.recipe.state.size


cdef inline void look_ahead(const Job* job, Span* span, Py_ssize_t index) noexcept nogil:
    """Have the span prefetch each array from element `index` on."""
    cdef int a
    for a in range(job.recipe.arrays):
        span.upcoming[a] = job.arrays[a] + index * item_size(job, a)
    if job.sparse:  # its gradient is laid out otherwise
        span.upcoming[1] = job.arrays[1]
    if job.extra:
        prefetch_bytes(job.extra + index * job.recipe.extra_size, span.n * job.recipe.extra_size)


cdef void run_lines(const Job* job, real** r, Py_ssize_t n, uint32_t index) noexcept nogil:
    """Run the code on up to TILE elements, with no chains, and round each line if that is asked."""
    cdef const Instruction* op
    cdef real[TILE] result
    cdef uint64_t key
    cdef int at
    for at in range(job.recipe.instructions):
        op = job.recipe.code + at
        execute_one(op, &result[0], r, n)
        if job.recipe.stepwise and op.line >= 0:
            key = next_key(job.key, FIRST_LINE_STREAM + op.line)
            store(&job.recipe.line, &result[0], r[op.target], n, key, index)
        else:
            memcpy(r[op.target], result, n * sizeof(real))


cdef void interpret(const Job* job, const Span* span, real** registers) noexcept nogil:
    cdef const Recipe* r = job.recipe
    cdef Py_ssize_t done = 0, n
    cdef int a
    while done < span.n:
        n = STRIDE if span.n - done >= STRIDE and not r.stepwise else span.n - done
        for a in range(r.arrays):
            registers[a] = <real*>span.arrays[a] + done
            prefetch_bytes(span.upcoming[a] + done * sizeof(real), STRIDE * sizeof(real))
        if n == STRIDE and not r.stepwise:
            run_stride(r.code, r.instructions, registers)
        else:
            run_lines(job, registers, n, span.index + done)
        done += n


cdef inline void run_rule(const Job* job, Span* span, real** registers) noexcept nogil:
    """Update a span of wide arrays."""
    span.scalars = job.scalars
    if job.recipe.loop and span.n % BLOCK == 0:
        job.recipe.loop(span)
    else:
        interpret(job, span, registers)


cdef void update_tile(
    const Job* job, Scratch* scratch, Span* span, Py_ssize_t start, real* grad
) noexcept nogil:
    cdef const Recipe* r = job.recipe
    cdef real* tiles = <real*>scratch.tiles
    cdef real* spare = tiles + r.registers * TILE
    cdef real** values = <real**>span.arrays
    cdef char* param_out = job.arrays[0] + start * r.param.size
    cdef Tolerance tolerance = r.tolerance
    cdef real* other
    cdef Py_ssize_t i, n = span.n
    cdef int a

    cdef real* param = load(&r.param, job.arrays[0], start, n, tiles)
    if real is float and r.update == MASTER:
        other = <real*>job.extra + start
        for i in range(n):
            other[i] = with_master(tolerance, param[i], other[i])
        param = other
    elif real is float and r.update == KAHAN:
        other = load(&r.param, job.extra, start, n, spare)
        for i in range(n):
            param[i] = with_remainder(tolerance, param[i], other[i])
    values[0], values[1] = param, grad
    for a in range(2, r.arrays):
        values[a] = load(&r.state, job.arrays[a], start, n, tiles + a * TILE)

    span.index = start
    run_rule(job, span, <real**>scratch.registers)

    store(&r.param, param, param_out, n, job.keys[0], start)
    if r.update == KAHAN:
        other = load(&r.param, job.arrays[0], start, n, spare)
        for i in range(n):
            param[i] -= other[i]
        store(&r.param, param, job.extra + start * r.param.size, n, job.keys[1], start)
    for a in range(2, r.arrays):
        store(&r.state, values[a], job.arrays[a] + start * r.state.size, n, job.keys[a], start)


cdef Py_ssize_t update_in_place(
    const Job* job, Py_ssize_t start, Py_ssize_t stop, real** registers
) noexcept nogil:
    """Work straight on the stored arrays, if they need no codecs. Returns where it stopped."""
    cdef const Recipe* r = job.recipe
    cdef Span span
    cdef int a
    if not r.is_wide and (job.wide_grad or not r.pair_loop):
        return start
    span.n = (stop - start) // (2 * BLOCK) * (2 * BLOCK)
    for a in range(r.arrays):
        span.arrays[a] = job.arrays[a] + start * item_size(job, a)
        span.upcoming[a] = span.arrays[a] + AHEAD
    span.remainder = job.extra + start * r.param.size
    span.scalars, span.index, span.tolerance = job.scalars, start, r.tolerance
    span.keys = &job.keys[0]
    if r.is_wide:
        run_rule(job, &span, registers)
    else:
        r.pair_loop(&span)
    return start + span.n


cdef void update_chunk(
    const Job* job, Scratch* scratch, Py_ssize_t start, Py_ssize_t stop, real* tiles
) noexcept nogil:
    """Update elements `start` to `stop`: of the parameter, or of the gradient if it is lazy."""
    cdef const Recipe* r = job.recipe
    cdef real* grad
    cdef Span span
    cdef Py_ssize_t n, i
    cdef int a

    if scratch.scalars != job.scalars:
        scratch.scalars = job.scalars
        for a in range(r.registers):
            scratch.registers[a] = tiles + a * TILE
        for a in range(r.scalars):
            for i in range(TILE):
                tiles[(r.arrays + a) * TILE + i] = (<real*>job.scalars)[a]

    if job.lazy:
        update_slices(job, scratch, start, stop, <real*>job.arrays[1])
        return
    if not job.sparse:
        start = update_in_place(job, start, stop, <real**>scratch.registers)
    while start < stop:
        span.n = n = min(TILE, stop - start)
        look_ahead(job, &span, start + TILE)
        grad = tiles + TILE
        if job.sparse:
            scatter(job, start, n, grad)
        elif job.wide_grad:
            grad = <real*>job.arrays[1] + start
        else:
            grad = load(&r.param, job.arrays[1], start, n, grad)
        update_tile(job, scratch, &span, start, grad)
        start += n
