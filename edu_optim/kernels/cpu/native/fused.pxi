# Printed from the formulas in rules/ by kernels/fuse.py. Do not edit: `make fused`.

cdef inline void sgd(real* x, const real* c) noexcept nogil:
    cdef real param = x[0], grad = x[1]
    cdef real c0 = c[0]
    cdef real t0 = c0 * grad
    cdef real t1 = param - t0
    x[0] = t1

cdef inline void sgd_wide(const Span* span, const real* scalars, reals array0, reals array1) noexcept nogil:
    cdef real[2] x
    cdef real[1] c
    cdef Py_ssize_t i, block, start
    memcpy(c, span.scalars, sizeof(c))
    for block in range(span.n // BLOCK):
        start = block * BLOCK
        prefetch_bytes(span.upcoming[0] + start * sizeof(real), BLOCK * sizeof(real))
        prefetch_bytes(span.upcoming[1] + start * sizeof(real), BLOCK * sizeof(real))
        for i in range(start, start + BLOCK):
            x[0] = array0[i]
            x[1] = array1[i]
            sgd(&x[0], &c[0])
            array0[i] = x[0]

cdef inline void sgd_pairs(const Span* span, bint kahan, bint stochastic, pairs remainder, pairs array0, pairs array1) noexcept nogil:
    cdef float[2] x, y
    cdef uint32_t pair = spread(span.index // 2), stored
    cdef Tolerance tolerance = span.tolerance
    cdef uint64_t key0 = span.keys[0], key1 = span.keys[1]
    cdef float[1] c
    cdef Py_ssize_t i, block, start
    memcpy(c, span.scalars, sizeof(c))
    for block in range(span.n // 2 // BLOCK):
        start = block * BLOCK
        prefetch_bytes(span.upcoming[0] + start * sizeof(uint32_t), BLOCK * sizeof(uint32_t))
        prefetch_bytes(span.upcoming[1] + start * sizeof(uint32_t), BLOCK * sizeof(uint32_t))
        if kahan:
            prefetch_bytes(<char*>(remainder + start) + AHEAD, BLOCK * 4)
        for i in range(start, start + BLOCK):
            x[0], y[0] = first(array0[i]), second(array0[i])
            x[1], y[1] = first(array1[i]), second(array1[i])
            if kahan:
                x[0] = with_remainder(tolerance, x[0], first(remainder[i]))
                y[0] = with_remainder(tolerance, y[0], second(remainder[i]))
            sgd(&x[0], &c[0])
            sgd(&y[0], &c[0])
            stored = round_pair(stochastic, x[0], y[0], key0, pair)
            array0[i] = stored
            if kahan:
                x[0], y[0] = x[0] - first(stored), y[0] - second(stored)
                remainder[i] = round_pair(stochastic, x[0], y[0], key1, pair)
            pair += spread(1)

cdef inline void sgd_truncated(real* x, const real* c) noexcept nogil:
    cdef real param = x[0], grad = x[1]
    cdef real c0 = c[0]
    cdef real t0 = truncated(c0 * grad)
    cdef real t1 = truncated(param - t0)
    x[0] = t1

cdef inline void sgd_truncated_pairs(const Span* span, bint kahan, bint stochastic, pairs remainder, pairs array0, pairs array1) noexcept nogil:
    cdef float[2] x, y
    cdef uint32_t pair = spread(span.index // 2), stored
    cdef Tolerance tolerance = span.tolerance
    cdef uint64_t key0 = span.keys[0], key1 = span.keys[1]
    cdef float[1] c
    cdef Py_ssize_t i, block, start
    memcpy(c, span.scalars, sizeof(c))
    for block in range(span.n // 2 // BLOCK):
        start = block * BLOCK
        prefetch_bytes(span.upcoming[0] + start * sizeof(uint32_t), BLOCK * sizeof(uint32_t))
        prefetch_bytes(span.upcoming[1] + start * sizeof(uint32_t), BLOCK * sizeof(uint32_t))
        if kahan:
            prefetch_bytes(<char*>(remainder + start) + AHEAD, BLOCK * 4)
        for i in range(start, start + BLOCK):
            x[0], y[0] = first(array0[i]), second(array0[i])
            x[1], y[1] = first(array1[i]), second(array1[i])
            if kahan:
                x[0] = with_remainder(tolerance, x[0], first(remainder[i]))
                y[0] = with_remainder(tolerance, y[0], second(remainder[i]))
            sgd_truncated(&x[0], &c[0])
            sgd_truncated(&y[0], &c[0])
            stored = round_pair(stochastic, x[0], y[0], key0, pair)
            array0[i] = stored
            if kahan:
                x[0], y[0] = x[0] - first(stored), y[0] - second(stored)
                remainder[i] = round_pair(stochastic, x[0], y[0], key1, pair)
            pair += spread(1)

cdef void sgd_float32(const Span* span) noexcept nogil:
    sgd_wide[float, floats](span, <float*>span.scalars, <floats>span.arrays[0], <floats>span.arrays[1])
register("88ca70adc6193298", "float32", sgd_float32)

cdef void sgd_float64(const Span* span) noexcept nogil:
    sgd_wide[double, doubles](span, <double*>span.scalars, <doubles>span.arrays[0], <doubles>span.arrays[1])
register("88ca70adc6193298", "float64", sgd_float64)

cdef void sgd_direct_nearest(const Span* span) noexcept nogil:
    sgd_pairs(span, False, False, <pairs>span.remainder, <pairs>span.arrays[0], <pairs>span.arrays[1])
register("88ca70adc6193298", "direct_nearest", sgd_direct_nearest)

cdef void sgd_direct_stochastic(const Span* span) noexcept nogil:
    sgd_pairs(span, False, True, <pairs>span.remainder, <pairs>span.arrays[0], <pairs>span.arrays[1])
register("88ca70adc6193298", "direct_stochastic", sgd_direct_stochastic)

cdef void sgd_kahan_nearest(const Span* span) noexcept nogil:
    sgd_pairs(span, True, False, <pairs>span.remainder, <pairs>span.arrays[0], <pairs>span.arrays[1])
register("88ca70adc6193298", "kahan_nearest", sgd_kahan_nearest)

cdef void sgd_stepwise_truncate(const Span* span) noexcept nogil:
    sgd_truncated_pairs(span, False, False, <pairs>span.remainder, <pairs>span.arrays[0], <pairs>span.arrays[1])
register("88ca70adc6193298", "stepwise_truncate", sgd_stepwise_truncate)

cdef inline void sgd_momentum(real* x, const real* c) noexcept nogil:
    cdef real param = x[0], grad = x[1], state0 = x[2]
    cdef real c0 = c[0], c1 = c[1], c2 = c[2]
    cdef real t0 = c0 * state0
    cdef real t1 = c1 * grad
    cdef real t2 = t0 + t1
    cdef real t3 = c2 * t2
    cdef real t4 = param - t3
    x[0] = t4
    x[2] = t2

cdef inline void sgd_momentum_wide(const Span* span, const real* scalars, reals array0, reals array1, reals array2) noexcept nogil:
    cdef real[3] x
    cdef real[3] c
    cdef Py_ssize_t i, block, start
    memcpy(c, span.scalars, sizeof(c))
    for block in range(span.n // BLOCK):
        start = block * BLOCK
        prefetch_bytes(span.upcoming[0] + start * sizeof(real), BLOCK * sizeof(real))
        prefetch_bytes(span.upcoming[1] + start * sizeof(real), BLOCK * sizeof(real))
        prefetch_bytes(span.upcoming[2] + start * sizeof(real), BLOCK * sizeof(real))
        for i in range(start, start + BLOCK):
            x[0] = array0[i]
            x[1] = array1[i]
            x[2] = array2[i]
            sgd_momentum(&x[0], &c[0])
            array0[i] = x[0]
            array2[i] = x[2]

cdef inline void sgd_momentum_pairs(const Span* span, bint kahan, bint stochastic, pairs remainder, pairs array0, pairs array1, pairs array2) noexcept nogil:
    cdef float[3] x, y
    cdef uint32_t pair = spread(span.index // 2), stored
    cdef Tolerance tolerance = span.tolerance
    cdef uint64_t key0 = span.keys[0], key1 = span.keys[1], key2 = span.keys[2]
    cdef float[3] c
    cdef Py_ssize_t i, block, start
    memcpy(c, span.scalars, sizeof(c))
    for block in range(span.n // 2 // BLOCK):
        start = block * BLOCK
        prefetch_bytes(span.upcoming[0] + start * sizeof(uint32_t), BLOCK * sizeof(uint32_t))
        prefetch_bytes(span.upcoming[1] + start * sizeof(uint32_t), BLOCK * sizeof(uint32_t))
        prefetch_bytes(span.upcoming[2] + start * sizeof(uint32_t), BLOCK * sizeof(uint32_t))
        if kahan:
            prefetch_bytes(<char*>(remainder + start) + AHEAD, BLOCK * 4)
        for i in range(start, start + BLOCK):
            x[0], y[0] = first(array0[i]), second(array0[i])
            x[1], y[1] = first(array1[i]), second(array1[i])
            x[2], y[2] = first(array2[i]), second(array2[i])
            if kahan:
                x[0] = with_remainder(tolerance, x[0], first(remainder[i]))
                y[0] = with_remainder(tolerance, y[0], second(remainder[i]))
            sgd_momentum(&x[0], &c[0])
            sgd_momentum(&y[0], &c[0])
            stored = round_pair(stochastic, x[0], y[0], key0, pair)
            array0[i] = stored
            if kahan:
                x[0], y[0] = x[0] - first(stored), y[0] - second(stored)
                remainder[i] = round_pair(stochastic, x[0], y[0], key1, pair)
            array2[i] = round_pair(stochastic, x[2], y[2], key2, pair)
            pair += spread(1)

cdef void sgd_momentum_float32(const Span* span) noexcept nogil:
    sgd_momentum_wide[float, floats](span, <float*>span.scalars, <floats>span.arrays[0], <floats>span.arrays[1], <floats>span.arrays[2])
register("403d13fa03d0d1fd", "float32", sgd_momentum_float32)

cdef void sgd_momentum_float64(const Span* span) noexcept nogil:
    sgd_momentum_wide[double, doubles](span, <double*>span.scalars, <doubles>span.arrays[0], <doubles>span.arrays[1], <doubles>span.arrays[2])
register("403d13fa03d0d1fd", "float64", sgd_momentum_float64)

cdef void sgd_momentum_direct_nearest(const Span* span) noexcept nogil:
    sgd_momentum_pairs(span, False, False, <pairs>span.remainder, <pairs>span.arrays[0], <pairs>span.arrays[1], <pairs>span.arrays[2])
register("403d13fa03d0d1fd", "direct_nearest", sgd_momentum_direct_nearest)

cdef void sgd_momentum_direct_stochastic(const Span* span) noexcept nogil:
    sgd_momentum_pairs(span, False, True, <pairs>span.remainder, <pairs>span.arrays[0], <pairs>span.arrays[1], <pairs>span.arrays[2])
register("403d13fa03d0d1fd", "direct_stochastic", sgd_momentum_direct_stochastic)

cdef void sgd_momentum_kahan_nearest(const Span* span) noexcept nogil:
    sgd_momentum_pairs(span, True, False, <pairs>span.remainder, <pairs>span.arrays[0], <pairs>span.arrays[1], <pairs>span.arrays[2])
register("403d13fa03d0d1fd", "kahan_nearest", sgd_momentum_kahan_nearest)

cdef inline void sgd_momentum_decay(real* x, const real* c) noexcept nogil:
    cdef real param = x[0], grad = x[1], state0 = x[2]
    cdef real c0 = c[0], c1 = c[1], c2 = c[2], c3 = c[3]
    cdef real t0 = c0 * param
    cdef real t1 = grad + t0
    cdef real t2 = c1 * state0
    cdef real t3 = c2 * t1
    cdef real t4 = t2 + t3
    cdef real t5 = c3 * t4
    cdef real t6 = param - t5
    x[0] = t6
    x[2] = t4

cdef inline void sgd_momentum_decay_wide(const Span* span, const real* scalars, reals array0, reals array1, reals array2) noexcept nogil:
    cdef real[3] x
    cdef real[4] c
    cdef Py_ssize_t i, block, start
    memcpy(c, span.scalars, sizeof(c))
    for block in range(span.n // BLOCK):
        start = block * BLOCK
        prefetch_bytes(span.upcoming[0] + start * sizeof(real), BLOCK * sizeof(real))
        prefetch_bytes(span.upcoming[1] + start * sizeof(real), BLOCK * sizeof(real))
        prefetch_bytes(span.upcoming[2] + start * sizeof(real), BLOCK * sizeof(real))
        for i in range(start, start + BLOCK):
            x[0] = array0[i]
            x[1] = array1[i]
            x[2] = array2[i]
            sgd_momentum_decay(&x[0], &c[0])
            array0[i] = x[0]
            array2[i] = x[2]

cdef void sgd_momentum_decay_float32(const Span* span) noexcept nogil:
    sgd_momentum_decay_wide[float, floats](span, <float*>span.scalars, <floats>span.arrays[0], <floats>span.arrays[1], <floats>span.arrays[2])
register("a8e3e258b3518cb6", "float32", sgd_momentum_decay_float32)

cdef void sgd_momentum_decay_float64(const Span* span) noexcept nogil:
    sgd_momentum_decay_wide[double, doubles](span, <double*>span.scalars, <doubles>span.arrays[0], <doubles>span.arrays[1], <doubles>span.arrays[2])
register("a8e3e258b3518cb6", "float64", sgd_momentum_decay_float64)

cdef inline void sgd_nesterov(real* x, const real* c) noexcept nogil:
    cdef real param = x[0], grad = x[1], state0 = x[2]
    cdef real c0 = c[0], c1 = c[1], c2 = c[2], c3 = c[3]
    cdef real t0 = c0 * state0
    cdef real t1 = c1 * grad
    cdef real t2 = t0 + t1
    cdef real t3 = c2 * t2
    cdef real t4 = grad + t3
    cdef real t5 = c3 * t4
    cdef real t6 = param - t5
    x[0] = t6
    x[2] = t2

cdef inline void sgd_nesterov_wide(const Span* span, const real* scalars, reals array0, reals array1, reals array2) noexcept nogil:
    cdef real[3] x
    cdef real[4] c
    cdef Py_ssize_t i, block, start
    memcpy(c, span.scalars, sizeof(c))
    for block in range(span.n // BLOCK):
        start = block * BLOCK
        prefetch_bytes(span.upcoming[0] + start * sizeof(real), BLOCK * sizeof(real))
        prefetch_bytes(span.upcoming[1] + start * sizeof(real), BLOCK * sizeof(real))
        prefetch_bytes(span.upcoming[2] + start * sizeof(real), BLOCK * sizeof(real))
        for i in range(start, start + BLOCK):
            x[0] = array0[i]
            x[1] = array1[i]
            x[2] = array2[i]
            sgd_nesterov(&x[0], &c[0])
            array0[i] = x[0]
            array2[i] = x[2]

cdef void sgd_nesterov_float32(const Span* span) noexcept nogil:
    sgd_nesterov_wide[float, floats](span, <float*>span.scalars, <floats>span.arrays[0], <floats>span.arrays[1], <floats>span.arrays[2])
register("9bec43b796e7d817", "float32", sgd_nesterov_float32)

cdef void sgd_nesterov_float64(const Span* span) noexcept nogil:
    sgd_nesterov_wide[double, doubles](span, <double*>span.scalars, <doubles>span.arrays[0], <doubles>span.arrays[1], <doubles>span.arrays[2])
register("9bec43b796e7d817", "float64", sgd_nesterov_float64)

cdef inline void adagrad(real* x, const real* c) noexcept nogil:
    cdef real param = x[0], grad = x[1], state0 = x[2]
    cdef real c0 = c[0], c1 = c[1]
    cdef real t0 = grad * grad
    cdef real t1 = state0 + t0
    cdef real t2 = c0 * grad
    cdef real t3 = root(t1)
    cdef real t4 = t3 + c1
    cdef real t5 = t2 / t4
    cdef real t6 = param - t5
    x[0] = t6
    x[2] = t1

cdef inline void adagrad_wide(const Span* span, const real* scalars, reals array0, reals array1, reals array2) noexcept nogil:
    cdef real[3] x
    cdef real[2] c
    cdef Py_ssize_t i, block, start
    memcpy(c, span.scalars, sizeof(c))
    for block in range(span.n // BLOCK):
        start = block * BLOCK
        prefetch_bytes(span.upcoming[0] + start * sizeof(real), BLOCK * sizeof(real))
        prefetch_bytes(span.upcoming[1] + start * sizeof(real), BLOCK * sizeof(real))
        prefetch_bytes(span.upcoming[2] + start * sizeof(real), BLOCK * sizeof(real))
        for i in range(start, start + BLOCK):
            x[0] = array0[i]
            x[1] = array1[i]
            x[2] = array2[i]
            adagrad(&x[0], &c[0])
            array0[i] = x[0]
            array2[i] = x[2]

cdef void adagrad_float32(const Span* span) noexcept nogil:
    adagrad_wide[float, floats](span, <float*>span.scalars, <floats>span.arrays[0], <floats>span.arrays[1], <floats>span.arrays[2])
register("858357b743ea9ded", "float32", adagrad_float32)

cdef void adagrad_float64(const Span* span) noexcept nogil:
    adagrad_wide[double, doubles](span, <double*>span.scalars, <doubles>span.arrays[0], <doubles>span.arrays[1], <doubles>span.arrays[2])
register("858357b743ea9ded", "float64", adagrad_float64)

cdef inline void rmsprop(real* x, const real* c) noexcept nogil:
    cdef real param = x[0], grad = x[1], state0 = x[2]
    cdef real c0 = c[0], c1 = c[1], c2 = c[2], c3 = c[3]
    cdef real t0 = grad * grad
    cdef real t1 = c0 * state0
    cdef real t2 = c1 * t0
    cdef real t3 = t1 + t2
    cdef real t4 = root(t3)
    cdef real t5 = t4 + c2
    cdef real t6 = grad / t5
    cdef real t7 = c3 * t6
    cdef real t8 = param - t7
    x[0] = t8
    x[2] = t3

cdef inline void rmsprop_wide(const Span* span, const real* scalars, reals array0, reals array1, reals array2) noexcept nogil:
    cdef real[3] x
    cdef real[4] c
    cdef Py_ssize_t i, block, start
    memcpy(c, span.scalars, sizeof(c))
    for block in range(span.n // BLOCK):
        start = block * BLOCK
        prefetch_bytes(span.upcoming[0] + start * sizeof(real), BLOCK * sizeof(real))
        prefetch_bytes(span.upcoming[1] + start * sizeof(real), BLOCK * sizeof(real))
        prefetch_bytes(span.upcoming[2] + start * sizeof(real), BLOCK * sizeof(real))
        for i in range(start, start + BLOCK):
            x[0] = array0[i]
            x[1] = array1[i]
            x[2] = array2[i]
            rmsprop(&x[0], &c[0])
            array0[i] = x[0]
            array2[i] = x[2]

cdef void rmsprop_float32(const Span* span) noexcept nogil:
    rmsprop_wide[float, floats](span, <float*>span.scalars, <floats>span.arrays[0], <floats>span.arrays[1], <floats>span.arrays[2])
register("c59ff32a59a072ac", "float32", rmsprop_float32)

cdef void rmsprop_float64(const Span* span) noexcept nogil:
    rmsprop_wide[double, doubles](span, <double*>span.scalars, <doubles>span.arrays[0], <doubles>span.arrays[1], <doubles>span.arrays[2])
register("c59ff32a59a072ac", "float64", rmsprop_float64)

cdef inline void adam(real* x, const real* c) noexcept nogil:
    cdef real param = x[0], grad = x[1], state0 = x[2], state1 = x[3]
    cdef real c0 = c[0], c1 = c[1], c2 = c[2], c3 = c[3], c4 = c[4], c5 = c[5], c6 = c[6]
    cdef real t0 = c0 * state0
    cdef real t1 = c1 * grad
    cdef real t2 = t0 + t1
    cdef real t3 = grad * grad
    cdef real t4 = c2 * state1
    cdef real t5 = c3 * t3
    cdef real t6 = t4 + t5
    cdef real t7 = root(t6)
    cdef real t8 = t7 * c4
    cdef real t9 = c5 * t2
    cdef real t10 = t8 + c6
    cdef real t11 = t9 / t10
    cdef real t12 = param - t11
    x[0] = t12
    x[2] = t2
    x[3] = t6

cdef inline void adam_wide(const Span* span, const real* scalars, reals array0, reals array1, reals array2, reals array3) noexcept nogil:
    cdef real[4] x
    cdef real[7] c
    cdef Py_ssize_t i, block, start
    memcpy(c, span.scalars, sizeof(c))
    for block in range(span.n // BLOCK):
        start = block * BLOCK
        prefetch_bytes(span.upcoming[0] + start * sizeof(real), BLOCK * sizeof(real))
        prefetch_bytes(span.upcoming[1] + start * sizeof(real), BLOCK * sizeof(real))
        prefetch_bytes(span.upcoming[2] + start * sizeof(real), BLOCK * sizeof(real))
        prefetch_bytes(span.upcoming[3] + start * sizeof(real), BLOCK * sizeof(real))
        for i in range(start, start + BLOCK):
            x[0] = array0[i]
            x[1] = array1[i]
            x[2] = array2[i]
            x[3] = array3[i]
            adam(&x[0], &c[0])
            array0[i] = x[0]
            array2[i] = x[2]
            array3[i] = x[3]

cdef inline void adam_pairs(const Span* span, bint kahan, bint stochastic, pairs remainder, pairs array0, pairs array1, pairs array2, pairs array3) noexcept nogil:
    cdef float[4] x, y
    cdef uint32_t pair = spread(span.index // 2), stored
    cdef Tolerance tolerance = span.tolerance
    cdef uint64_t key0 = span.keys[0], key1 = span.keys[1], key2 = span.keys[2], key3 = span.keys[3]
    cdef float[7] c
    cdef Py_ssize_t i, block, start
    memcpy(c, span.scalars, sizeof(c))
    for block in range(span.n // 2 // BLOCK):
        start = block * BLOCK
        prefetch_bytes(span.upcoming[0] + start * sizeof(uint32_t), BLOCK * sizeof(uint32_t))
        prefetch_bytes(span.upcoming[1] + start * sizeof(uint32_t), BLOCK * sizeof(uint32_t))
        prefetch_bytes(span.upcoming[2] + start * sizeof(uint32_t), BLOCK * sizeof(uint32_t))
        prefetch_bytes(span.upcoming[3] + start * sizeof(uint32_t), BLOCK * sizeof(uint32_t))
        if kahan:
            prefetch_bytes(<char*>(remainder + start) + AHEAD, BLOCK * 4)
        for i in range(start, start + BLOCK):
            x[0], y[0] = first(array0[i]), second(array0[i])
            x[1], y[1] = first(array1[i]), second(array1[i])
            x[2], y[2] = first(array2[i]), second(array2[i])
            x[3], y[3] = first(array3[i]), second(array3[i])
            if kahan:
                x[0] = with_remainder(tolerance, x[0], first(remainder[i]))
                y[0] = with_remainder(tolerance, y[0], second(remainder[i]))
            adam(&x[0], &c[0])
            adam(&y[0], &c[0])
            stored = round_pair(stochastic, x[0], y[0], key0, pair)
            array0[i] = stored
            if kahan:
                x[0], y[0] = x[0] - first(stored), y[0] - second(stored)
                remainder[i] = round_pair(stochastic, x[0], y[0], key1, pair)
            array2[i] = round_pair(stochastic, x[2], y[2], key2, pair)
            array3[i] = round_pair(stochastic, x[3], y[3], key3, pair)
            pair += spread(1)

cdef void adam_float32(const Span* span) noexcept nogil:
    adam_wide[float, floats](span, <float*>span.scalars, <floats>span.arrays[0], <floats>span.arrays[1], <floats>span.arrays[2], <floats>span.arrays[3])
register("5c46e78972aeb143", "float32", adam_float32)

cdef void adam_float64(const Span* span) noexcept nogil:
    adam_wide[double, doubles](span, <double*>span.scalars, <doubles>span.arrays[0], <doubles>span.arrays[1], <doubles>span.arrays[2], <doubles>span.arrays[3])
register("5c46e78972aeb143", "float64", adam_float64)

cdef void adam_direct_nearest(const Span* span) noexcept nogil:
    adam_pairs(span, False, False, <pairs>span.remainder, <pairs>span.arrays[0], <pairs>span.arrays[1], <pairs>span.arrays[2], <pairs>span.arrays[3])
register("5c46e78972aeb143", "direct_nearest", adam_direct_nearest)

cdef void adam_direct_stochastic(const Span* span) noexcept nogil:
    adam_pairs(span, False, True, <pairs>span.remainder, <pairs>span.arrays[0], <pairs>span.arrays[1], <pairs>span.arrays[2], <pairs>span.arrays[3])
register("5c46e78972aeb143", "direct_stochastic", adam_direct_stochastic)

cdef void adam_kahan_nearest(const Span* span) noexcept nogil:
    adam_pairs(span, True, False, <pairs>span.remainder, <pairs>span.arrays[0], <pairs>span.arrays[1], <pairs>span.arrays[2], <pairs>span.arrays[3])
register("5c46e78972aeb143", "kahan_nearest", adam_kahan_nearest)

cdef inline void adam_decay(real* x, const real* c) noexcept nogil:
    cdef real param = x[0], grad = x[1], state0 = x[2], state1 = x[3]
    cdef real c0 = c[0], c1 = c[1], c2 = c[2], c3 = c[3], c4 = c[4], c5 = c[5], c6 = c[6], c7 = c[7]
    cdef real t0 = c0 * param
    cdef real t1 = grad + t0
    cdef real t2 = c1 * state0
    cdef real t3 = c2 * t1
    cdef real t4 = t2 + t3
    cdef real t5 = t1 * t1
    cdef real t6 = c3 * state1
    cdef real t7 = c4 * t5
    cdef real t8 = t6 + t7
    cdef real t9 = root(t8)
    cdef real t10 = t9 * c5
    cdef real t11 = c6 * t4
    cdef real t12 = t10 + c7
    cdef real t13 = t11 / t12
    cdef real t14 = param - t13
    x[0] = t14
    x[2] = t4
    x[3] = t8

cdef inline void adam_decay_wide(const Span* span, const real* scalars, reals array0, reals array1, reals array2, reals array3) noexcept nogil:
    cdef real[4] x
    cdef real[8] c
    cdef Py_ssize_t i, block, start
    memcpy(c, span.scalars, sizeof(c))
    for block in range(span.n // BLOCK):
        start = block * BLOCK
        prefetch_bytes(span.upcoming[0] + start * sizeof(real), BLOCK * sizeof(real))
        prefetch_bytes(span.upcoming[1] + start * sizeof(real), BLOCK * sizeof(real))
        prefetch_bytes(span.upcoming[2] + start * sizeof(real), BLOCK * sizeof(real))
        prefetch_bytes(span.upcoming[3] + start * sizeof(real), BLOCK * sizeof(real))
        for i in range(start, start + BLOCK):
            x[0] = array0[i]
            x[1] = array1[i]
            x[2] = array2[i]
            x[3] = array3[i]
            adam_decay(&x[0], &c[0])
            array0[i] = x[0]
            array2[i] = x[2]
            array3[i] = x[3]

cdef void adam_decay_float32(const Span* span) noexcept nogil:
    adam_decay_wide[float, floats](span, <float*>span.scalars, <floats>span.arrays[0], <floats>span.arrays[1], <floats>span.arrays[2], <floats>span.arrays[3])
register("15b2cd1bf3a95433", "float32", adam_decay_float32)

cdef void adam_decay_float64(const Span* span) noexcept nogil:
    adam_decay_wide[double, doubles](span, <double*>span.scalars, <doubles>span.arrays[0], <doubles>span.arrays[1], <doubles>span.arrays[2], <doubles>span.arrays[3])
register("15b2cd1bf3a95433", "float64", adam_decay_float64)

cdef inline void adamw(real* x, const real* c) noexcept nogil:
    cdef real param = x[0], grad = x[1], state0 = x[2], state1 = x[3]
    cdef real c0 = c[0], c1 = c[1], c2 = c[2], c3 = c[3], c4 = c[4], c5 = c[5], c6 = c[6], c7 = c[7]
    cdef real t0 = c0 * param
    cdef real t1 = c1 * state0
    cdef real t2 = c2 * grad
    cdef real t3 = t1 + t2
    cdef real t4 = grad * grad
    cdef real t5 = c3 * state1
    cdef real t6 = c4 * t4
    cdef real t7 = t5 + t6
    cdef real t8 = root(t7)
    cdef real t9 = t8 * c5
    cdef real t10 = c6 * t3
    cdef real t11 = t9 + c7
    cdef real t12 = t10 / t11
    cdef real t13 = t0 - t12
    x[0] = t13
    x[2] = t3
    x[3] = t7

cdef inline void adamw_wide(const Span* span, const real* scalars, reals array0, reals array1, reals array2, reals array3) noexcept nogil:
    cdef real[4] x
    cdef real[8] c
    cdef Py_ssize_t i, block, start
    memcpy(c, span.scalars, sizeof(c))
    for block in range(span.n // BLOCK):
        start = block * BLOCK
        prefetch_bytes(span.upcoming[0] + start * sizeof(real), BLOCK * sizeof(real))
        prefetch_bytes(span.upcoming[1] + start * sizeof(real), BLOCK * sizeof(real))
        prefetch_bytes(span.upcoming[2] + start * sizeof(real), BLOCK * sizeof(real))
        prefetch_bytes(span.upcoming[3] + start * sizeof(real), BLOCK * sizeof(real))
        for i in range(start, start + BLOCK):
            x[0] = array0[i]
            x[1] = array1[i]
            x[2] = array2[i]
            x[3] = array3[i]
            adamw(&x[0], &c[0])
            array0[i] = x[0]
            array2[i] = x[2]
            array3[i] = x[3]

cdef inline void adamw_pairs(const Span* span, bint kahan, bint stochastic, pairs remainder, pairs array0, pairs array1, pairs array2, pairs array3) noexcept nogil:
    cdef float[4] x, y
    cdef uint32_t pair = spread(span.index // 2), stored
    cdef Tolerance tolerance = span.tolerance
    cdef uint64_t key0 = span.keys[0], key1 = span.keys[1], key2 = span.keys[2], key3 = span.keys[3]
    cdef float[8] c
    cdef Py_ssize_t i, block, start
    memcpy(c, span.scalars, sizeof(c))
    for block in range(span.n // 2 // BLOCK):
        start = block * BLOCK
        prefetch_bytes(span.upcoming[0] + start * sizeof(uint32_t), BLOCK * sizeof(uint32_t))
        prefetch_bytes(span.upcoming[1] + start * sizeof(uint32_t), BLOCK * sizeof(uint32_t))
        prefetch_bytes(span.upcoming[2] + start * sizeof(uint32_t), BLOCK * sizeof(uint32_t))
        prefetch_bytes(span.upcoming[3] + start * sizeof(uint32_t), BLOCK * sizeof(uint32_t))
        if kahan:
            prefetch_bytes(<char*>(remainder + start) + AHEAD, BLOCK * 4)
        for i in range(start, start + BLOCK):
            x[0], y[0] = first(array0[i]), second(array0[i])
            x[1], y[1] = first(array1[i]), second(array1[i])
            x[2], y[2] = first(array2[i]), second(array2[i])
            x[3], y[3] = first(array3[i]), second(array3[i])
            if kahan:
                x[0] = with_remainder(tolerance, x[0], first(remainder[i]))
                y[0] = with_remainder(tolerance, y[0], second(remainder[i]))
            adamw(&x[0], &c[0])
            adamw(&y[0], &c[0])
            stored = round_pair(stochastic, x[0], y[0], key0, pair)
            array0[i] = stored
            if kahan:
                x[0], y[0] = x[0] - first(stored), y[0] - second(stored)
                remainder[i] = round_pair(stochastic, x[0], y[0], key1, pair)
            array2[i] = round_pair(stochastic, x[2], y[2], key2, pair)
            array3[i] = round_pair(stochastic, x[3], y[3], key3, pair)
            pair += spread(1)

cdef void adamw_float32(const Span* span) noexcept nogil:
    adamw_wide[float, floats](span, <float*>span.scalars, <floats>span.arrays[0], <floats>span.arrays[1], <floats>span.arrays[2], <floats>span.arrays[3])
register("5c41091138cacdf5", "float32", adamw_float32)

cdef void adamw_float64(const Span* span) noexcept nogil:
    adamw_wide[double, doubles](span, <double*>span.scalars, <doubles>span.arrays[0], <doubles>span.arrays[1], <doubles>span.arrays[2], <doubles>span.arrays[3])
register("5c41091138cacdf5", "float64", adamw_float64)

cdef void adamw_direct_nearest(const Span* span) noexcept nogil:
    adamw_pairs(span, False, False, <pairs>span.remainder, <pairs>span.arrays[0], <pairs>span.arrays[1], <pairs>span.arrays[2], <pairs>span.arrays[3])
register("5c41091138cacdf5", "direct_nearest", adamw_direct_nearest)

cdef void adamw_direct_stochastic(const Span* span) noexcept nogil:
    adamw_pairs(span, False, True, <pairs>span.remainder, <pairs>span.arrays[0], <pairs>span.arrays[1], <pairs>span.arrays[2], <pairs>span.arrays[3])
register("5c41091138cacdf5", "direct_stochastic", adamw_direct_stochastic)

cdef void adamw_kahan_nearest(const Span* span) noexcept nogil:
    adamw_pairs(span, True, False, <pairs>span.remainder, <pairs>span.arrays[0], <pairs>span.arrays[1], <pairs>span.arrays[2], <pairs>span.arrays[3])
register("5c41091138cacdf5", "kahan_nearest", adamw_kahan_nearest)

cdef inline void amsgrad(real* x, const real* c) noexcept nogil:
    cdef real param = x[0], grad = x[1], state0 = x[2], state1 = x[3], state2 = x[4]
    cdef real c0 = c[0], c1 = c[1], c2 = c[2], c3 = c[3], c4 = c[4], c5 = c[5], c6 = c[6]
    cdef real t0 = c0 * state0
    cdef real t1 = c1 * grad
    cdef real t2 = t0 + t1
    cdef real t3 = grad * grad
    cdef real t4 = c2 * state1
    cdef real t5 = c3 * t3
    cdef real t6 = t4 + t5
    cdef real t7 = maximum(state2, t6)
    cdef real t8 = root(t7)
    cdef real t9 = t8 * c4
    cdef real t10 = c5 * t2
    cdef real t11 = t9 + c6
    cdef real t12 = t10 / t11
    cdef real t13 = param - t12
    x[0] = t13
    x[2] = t2
    x[3] = t6
    x[4] = t7

cdef inline void amsgrad_wide(const Span* span, const real* scalars, reals array0, reals array1, reals array2, reals array3, reals array4) noexcept nogil:
    cdef real[5] x
    cdef real[7] c
    cdef Py_ssize_t i, block, start
    memcpy(c, span.scalars, sizeof(c))
    for block in range(span.n // BLOCK):
        start = block * BLOCK
        prefetch_bytes(span.upcoming[0] + start * sizeof(real), BLOCK * sizeof(real))
        prefetch_bytes(span.upcoming[1] + start * sizeof(real), BLOCK * sizeof(real))
        prefetch_bytes(span.upcoming[2] + start * sizeof(real), BLOCK * sizeof(real))
        prefetch_bytes(span.upcoming[3] + start * sizeof(real), BLOCK * sizeof(real))
        prefetch_bytes(span.upcoming[4] + start * sizeof(real), BLOCK * sizeof(real))
        for i in range(start, start + BLOCK):
            x[0] = array0[i]
            x[1] = array1[i]
            x[2] = array2[i]
            x[3] = array3[i]
            x[4] = array4[i]
            amsgrad(&x[0], &c[0])
            array0[i] = x[0]
            array2[i] = x[2]
            array3[i] = x[3]
            array4[i] = x[4]

cdef void amsgrad_float32(const Span* span) noexcept nogil:
    amsgrad_wide[float, floats](span, <float*>span.scalars, <floats>span.arrays[0], <floats>span.arrays[1], <floats>span.arrays[2], <floats>span.arrays[3], <floats>span.arrays[4])
register("c9b73f84329ddfcd", "float32", amsgrad_float32)

cdef void amsgrad_float64(const Span* span) noexcept nogil:
    amsgrad_wide[double, doubles](span, <double*>span.scalars, <doubles>span.arrays[0], <doubles>span.arrays[1], <doubles>span.arrays[2], <doubles>span.arrays[3], <doubles>span.arrays[4])
register("c9b73f84329ddfcd", "float64", amsgrad_float64)

cdef inline void adamax(real* x, const real* c) noexcept nogil:
    cdef real param = x[0], grad = x[1], state0 = x[2], state1 = x[3]
    cdef real c0 = c[0], c1 = c[1], c2 = c[2], c3 = c[3], c4 = c[4]
    cdef real t0 = c0 * state0
    cdef real t1 = c1 * grad
    cdef real t2 = t0 + t1
    cdef real t3 = c2 * state1
    cdef real t4 = absolute(grad)
    cdef real t5 = t4 + c3
    cdef real t6 = maximum(t3, t5)
    cdef real t7 = c4 * t2
    cdef real t8 = t7 / t6
    cdef real t9 = param - t8
    x[0] = t9
    x[2] = t2
    x[3] = t6

cdef inline void adamax_wide(const Span* span, const real* scalars, reals array0, reals array1, reals array2, reals array3) noexcept nogil:
    cdef real[4] x
    cdef real[5] c
    cdef Py_ssize_t i, block, start
    memcpy(c, span.scalars, sizeof(c))
    for block in range(span.n // BLOCK):
        start = block * BLOCK
        prefetch_bytes(span.upcoming[0] + start * sizeof(real), BLOCK * sizeof(real))
        prefetch_bytes(span.upcoming[1] + start * sizeof(real), BLOCK * sizeof(real))
        prefetch_bytes(span.upcoming[2] + start * sizeof(real), BLOCK * sizeof(real))
        prefetch_bytes(span.upcoming[3] + start * sizeof(real), BLOCK * sizeof(real))
        for i in range(start, start + BLOCK):
            x[0] = array0[i]
            x[1] = array1[i]
            x[2] = array2[i]
            x[3] = array3[i]
            adamax(&x[0], &c[0])
            array0[i] = x[0]
            array2[i] = x[2]
            array3[i] = x[3]

cdef void adamax_float32(const Span* span) noexcept nogil:
    adamax_wide[float, floats](span, <float*>span.scalars, <floats>span.arrays[0], <floats>span.arrays[1], <floats>span.arrays[2], <floats>span.arrays[3])
register("4f6eb5077e6cf05a", "float32", adamax_float32)

cdef void adamax_float64(const Span* span) noexcept nogil:
    adamax_wide[double, doubles](span, <double*>span.scalars, <doubles>span.arrays[0], <doubles>span.arrays[1], <doubles>span.arrays[2], <doubles>span.arrays[3])
register("4f6eb5077e6cf05a", "float64", adamax_float64)

cdef inline void nadam(real* x, const real* c) noexcept nogil:
    cdef real param = x[0], grad = x[1], state0 = x[2], state1 = x[3]
    cdef real c0 = c[0], c1 = c[1], c2 = c[2], c3 = c[3], c4 = c[4], c5 = c[5], c6 = c[6], c7 = c[7], c8 = c[8]
    cdef real t0 = c0 * state0
    cdef real t1 = c1 * grad
    cdef real t2 = t0 + t1
    cdef real t3 = grad * grad
    cdef real t4 = c2 * state1
    cdef real t5 = c3 * t3
    cdef real t6 = t4 + t5
    cdef real t7 = c4 * t2
    cdef real t8 = c5 * grad
    cdef real t9 = t7 + t8
    cdef real t10 = root(t6)
    cdef real t11 = t10 * c6
    cdef real t12 = c7 * t9
    cdef real t13 = t11 + c8
    cdef real t14 = t12 / t13
    cdef real t15 = param - t14
    x[0] = t15
    x[2] = t2
    x[3] = t6

cdef inline void nadam_wide(const Span* span, const real* scalars, reals array0, reals array1, reals array2, reals array3) noexcept nogil:
    cdef real[4] x
    cdef real[9] c
    cdef Py_ssize_t i, block, start
    memcpy(c, span.scalars, sizeof(c))
    for block in range(span.n // BLOCK):
        start = block * BLOCK
        prefetch_bytes(span.upcoming[0] + start * sizeof(real), BLOCK * sizeof(real))
        prefetch_bytes(span.upcoming[1] + start * sizeof(real), BLOCK * sizeof(real))
        prefetch_bytes(span.upcoming[2] + start * sizeof(real), BLOCK * sizeof(real))
        prefetch_bytes(span.upcoming[3] + start * sizeof(real), BLOCK * sizeof(real))
        for i in range(start, start + BLOCK):
            x[0] = array0[i]
            x[1] = array1[i]
            x[2] = array2[i]
            x[3] = array3[i]
            nadam(&x[0], &c[0])
            array0[i] = x[0]
            array2[i] = x[2]
            array3[i] = x[3]

cdef void nadam_float32(const Span* span) noexcept nogil:
    nadam_wide[float, floats](span, <float*>span.scalars, <floats>span.arrays[0], <floats>span.arrays[1], <floats>span.arrays[2], <floats>span.arrays[3])
register("bf2d3305169a356d", "float32", nadam_float32)

cdef void nadam_float64(const Span* span) noexcept nogil:
    nadam_wide[double, doubles](span, <double*>span.scalars, <doubles>span.arrays[0], <doubles>span.arrays[1], <doubles>span.arrays[2], <doubles>span.arrays[3])
register("bf2d3305169a356d", "float64", nadam_float64)

cdef inline void radam(real* x, const real* c) noexcept nogil:
    cdef real param = x[0], grad = x[1], state0 = x[2], state1 = x[3]
    cdef real c0 = c[0], c1 = c[1], c2 = c[2], c3 = c[3], c4 = c[4], c5 = c[5]
    cdef real t0 = c0 * state0
    cdef real t1 = c1 * grad
    cdef real t2 = t0 + t1
    cdef real t3 = grad * grad
    cdef real t4 = c2 * state1
    cdef real t5 = c3 * t3
    cdef real t6 = t4 + t5
    cdef real t7 = c4 * t2
    cdef real t8 = root(t6)
    cdef real t9 = t8 + c5
    cdef real t10 = t7 / t9
    cdef real t11 = param - t10
    x[0] = t11
    x[2] = t2
    x[3] = t6

cdef inline void radam_wide(const Span* span, const real* scalars, reals array0, reals array1, reals array2, reals array3) noexcept nogil:
    cdef real[4] x
    cdef real[6] c
    cdef Py_ssize_t i, block, start
    memcpy(c, span.scalars, sizeof(c))
    for block in range(span.n // BLOCK):
        start = block * BLOCK
        prefetch_bytes(span.upcoming[0] + start * sizeof(real), BLOCK * sizeof(real))
        prefetch_bytes(span.upcoming[1] + start * sizeof(real), BLOCK * sizeof(real))
        prefetch_bytes(span.upcoming[2] + start * sizeof(real), BLOCK * sizeof(real))
        prefetch_bytes(span.upcoming[3] + start * sizeof(real), BLOCK * sizeof(real))
        for i in range(start, start + BLOCK):
            x[0] = array0[i]
            x[1] = array1[i]
            x[2] = array2[i]
            x[3] = array3[i]
            radam(&x[0], &c[0])
            array0[i] = x[0]
            array2[i] = x[2]
            array3[i] = x[3]

cdef void radam_float32(const Span* span) noexcept nogil:
    radam_wide[float, floats](span, <float*>span.scalars, <floats>span.arrays[0], <floats>span.arrays[1], <floats>span.arrays[2], <floats>span.arrays[3])
register("13e9c11df59d2b17", "float32", radam_float32)

cdef void radam_float64(const Span* span) noexcept nogil:
    radam_wide[double, doubles](span, <double*>span.scalars, <doubles>span.arrays[0], <doubles>span.arrays[1], <doubles>span.arrays[2], <doubles>span.arrays[3])
register("13e9c11df59d2b17", "float64", radam_float64)

cdef inline void adadelta(real* x, const real* c) noexcept nogil:
    cdef real param = x[0], grad = x[1], state0 = x[2], state1 = x[3]
    cdef real c0 = c[0], c1 = c[1], c2 = c[2], c3 = c[3], c4 = c[4], c5 = c[5], c6 = c[6]
    cdef real t0 = grad * grad
    cdef real t1 = c0 * state0
    cdef real t2 = c1 * t0
    cdef real t3 = t1 + t2
    cdef real t4 = state1 + c2
    cdef real t5 = t3 + c3
    cdef real t6 = t4 / t5
    cdef real t7 = root(t6)
    cdef real t8 = t7 * grad
    cdef real t9 = t8 * t8
    cdef real t10 = c4 * state1
    cdef real t11 = c5 * t9
    cdef real t12 = t10 + t11
    cdef real t13 = c6 * t8
    cdef real t14 = param - t13
    x[0] = t14
    x[2] = t3
    x[3] = t12

cdef inline void adadelta_wide(const Span* span, const real* scalars, reals array0, reals array1, reals array2, reals array3) noexcept nogil:
    cdef real[4] x
    cdef real[7] c
    cdef Py_ssize_t i, block, start
    memcpy(c, span.scalars, sizeof(c))
    for block in range(span.n // BLOCK):
        start = block * BLOCK
        prefetch_bytes(span.upcoming[0] + start * sizeof(real), BLOCK * sizeof(real))
        prefetch_bytes(span.upcoming[1] + start * sizeof(real), BLOCK * sizeof(real))
        prefetch_bytes(span.upcoming[2] + start * sizeof(real), BLOCK * sizeof(real))
        prefetch_bytes(span.upcoming[3] + start * sizeof(real), BLOCK * sizeof(real))
        for i in range(start, start + BLOCK):
            x[0] = array0[i]
            x[1] = array1[i]
            x[2] = array2[i]
            x[3] = array3[i]
            adadelta(&x[0], &c[0])
            array0[i] = x[0]
            array2[i] = x[2]
            array3[i] = x[3]

cdef void adadelta_float32(const Span* span) noexcept nogil:
    adadelta_wide[float, floats](span, <float*>span.scalars, <floats>span.arrays[0], <floats>span.arrays[1], <floats>span.arrays[2], <floats>span.arrays[3])
register("2f669166c83adb4f", "float32", adadelta_float32)

cdef void adadelta_float64(const Span* span) noexcept nogil:
    adadelta_wide[double, doubles](span, <double*>span.scalars, <doubles>span.arrays[0], <doubles>span.arrays[1], <doubles>span.arrays[2], <doubles>span.arrays[3])
register("2f669166c83adb4f", "float64", adadelta_float64)

cdef inline void lion(real* x, const real* c) noexcept nogil:
    cdef real param = x[0], grad = x[1], state0 = x[2]
    cdef real c0 = c[0], c1 = c[1], c2 = c[2], c3 = c[3], c4 = c[4], c5 = c[5]
    cdef real t0 = c0 * param
    cdef real t1 = c1 * state0
    cdef real t2 = c2 * grad
    cdef real t3 = t1 + t2
    cdef real t4 = sign(t3)
    cdef real t5 = c3 * t4
    cdef real t6 = t0 - t5
    cdef real t7 = c4 * state0
    cdef real t8 = c5 * grad
    cdef real t9 = t7 + t8
    x[0] = t6
    x[2] = t9

cdef inline void lion_wide(const Span* span, const real* scalars, reals array0, reals array1, reals array2) noexcept nogil:
    cdef real[3] x
    cdef real[6] c
    cdef Py_ssize_t i, block, start
    memcpy(c, span.scalars, sizeof(c))
    for block in range(span.n // BLOCK):
        start = block * BLOCK
        prefetch_bytes(span.upcoming[0] + start * sizeof(real), BLOCK * sizeof(real))
        prefetch_bytes(span.upcoming[1] + start * sizeof(real), BLOCK * sizeof(real))
        prefetch_bytes(span.upcoming[2] + start * sizeof(real), BLOCK * sizeof(real))
        for i in range(start, start + BLOCK):
            x[0] = array0[i]
            x[1] = array1[i]
            x[2] = array2[i]
            lion(&x[0], &c[0])
            array0[i] = x[0]
            array2[i] = x[2]

cdef void lion_float32(const Span* span) noexcept nogil:
    lion_wide[float, floats](span, <float*>span.scalars, <floats>span.arrays[0], <floats>span.arrays[1], <floats>span.arrays[2])
register("d7cf7fb6b485aa03", "float32", lion_float32)

cdef void lion_float64(const Span* span) noexcept nogil:
    lion_wide[double, doubles](span, <double*>span.scalars, <doubles>span.arrays[0], <doubles>span.arrays[1], <doubles>span.arrays[2])
register("d7cf7fb6b485aa03", "float64", lion_float64)
