# One call for all tensors of a step: check every array, release the GIL, share out the chunks.

cdef char* address(array, Py_ssize_t size, int item_size, bint writable) except? NULL:
    """The memory of an array, once it is known to be what the loops take it for."""
    if not cnp.PyArray_Check(array):
        raise TypeError(f"The CPU kernels need NumPy arrays, not {type(array).__name__}.")
    cdef cnp.ndarray checked = <cnp.ndarray>array
    if not cnp.PyArray_ISCARRAY_RO(checked):
        raise ValueError("The CPU kernels need contiguous, aligned arrays in native byte order.")
    if writable and not cnp.PyArray_ISWRITEABLE(checked):
        raise ValueError(f"An array of shape {array.shape} is read-only and cannot be updated.")
    if cnp.PyArray_SIZE(checked) != size or cnp.PyArray_ITEMSIZE(checked) != item_size:
        raise ValueError(
            f"Expected {size} elements of {item_size} bytes, but got an array of shape "
            f"{array.shape} and dtype {array.dtype}."
        )
    return cnp.PyArray_BYTES(checked)


cdef fill_job(Job* job, const Recipe* r, uint64_t seed, uint64_t step, tuple fields):
    param, grad, state, extra, position, rows = fields
    cdef Py_ssize_t size = cnp.PyArray_SIZE(<cnp.ndarray?>param), grad_size = size
    cdef int a, wide_size = 8 if r.is_double else 4
    job.recipe, job.size = r, size
    job.sparse = rows is not None
    job.wide_grad = job.sparse or cnp.PyArray_ITEMSIZE(<cnp.ndarray?>grad) == wide_size
    if job.sparse:
        ids, job.height, job.width, job.lazy = rows
        job.count = len(ids)
        job.ids = <int64_t*>address(ids, job.count, 8, False)
        job.slices = size // (job.height * job.width) * job.count if size else 0
        grad_size = job.slices * job.width
        job.size = grad_size if job.lazy else size

    job.arrays[0] = address(param, size, r.param.size, True)
    job.arrays[1] = address(grad, grad_size, item_size(job, 1), False)
    for a in range(2, r.arrays):
        job.arrays[a] = address((<tuple?>state)[a - 2], size, r.state.size, True)
    if r.update != DIRECT:
        job.extra = address(extra, size, r.extra_size, True)
    if r.is_random:
        job.key = next_key(next_key(next_key(0, seed), position), step)
        for a in range(r.arrays):
            job.keys[a] = next_key(job.key, a)


cdef void run_chunk(const Job* jobs, Py_ssize_t count, Py_ssize_t chunk, Scratch* scratch) noexcept nogil:
    cdef Py_ssize_t low = 0, high = count, middle
    while high - low > 1:  # find the job that the chunk belongs to
        middle = (low + high) // 2
        if jobs[middle].first_chunk <= chunk:
            low = middle
        else:
            high = middle
    cdef const Job* job = jobs + low
    cdef Py_ssize_t start = (chunk - job.first_chunk) * CHUNK, stop = min(start + CHUNK, job.size)
    if job.recipe.is_double:
        update_chunk(job, scratch, start, stop, <double*>scratch.tiles)
    else:
        update_chunk(job, scratch, start, stop, <float*>scratch.tiles)


def update(list plans, list batches, int threads):
    """Run each Batch with its Plan. Nothing is written unless every array is in order."""
    cdef Py_ssize_t count = 0, scalar_count = 0, chunks = 0, elements = 0, chunk, i
    cdef int registers = 0, thread
    cdef Plan plan
    for plan, batch in zip(plans, batches):
        count += len(batch.jobs)
        scalar_count += plan.recipe.scalars + 1  # no two batches share an address
        registers = max(registers, plan.recipe.registers)

    cdef Arena arena = Arena()
    cdef Job* jobs = <Job*>arena.take(count * sizeof(Job))
    cdef double* scalars = <double*>arena.take(scalar_count * sizeof(double))
    cdef Job* job = jobs
    cdef uint64_t seed, step
    cdef double value
    memset(jobs, 0, count * sizeof(Job))
    for plan, batch in zip(plans, batches):
        values, seed, step = batch.scalars, batch.seed, batch.step
        for i in range(plan.recipe.scalars):
            value = values[i]
            value = value if value == value else NAN  # no payload: see pairs.pxi
            if plan.recipe.is_double:
                scalars[i] = value
            else:
                (<float*>scalars)[i] = <float>value
        for fields in batch.jobs:
            fill_job(job, &plan.recipe, seed, step, <tuple>fields)
            job.scalars, job.first_chunk = scalars, chunks
            chunks += (job.size + CHUNK - 1) // CHUNK
            elements += job.size
            job += 1
        scalars += plan.recipe.scalars + 1

    threads = threads_for(elements, threads)
    cdef Scratch** scratch = <Scratch**>arena.take(threads * sizeof(Scratch*))
    for thread in range(threads):
        scratch[thread] = <Scratch*>arena.take(sizeof(Scratch))
        scratch[thread].tiles = arena.take((registers + 1) * TILE * sizeof(double))
        scratch[thread].registers = <void**>arena.take(registers * sizeof(void*))
        scratch[thread].scalars = NULL

    with nogil:
        if threads == 1:  # stay out of OpenMP altogether: that is what makes a fork safe
            for chunk in range(chunks):
                run_chunk(jobs, count, chunk, scratch[0])
        else:
            for chunk in prange(chunks, num_threads=threads, schedule="guided"):
                run_chunk(jobs, count, chunk, scratch[threadid()])
