# Whole tiles, from their storage format to the type of the arithmetic and back.

cdef inline real* load(
    const Codec* codec, const char* array, Py_ssize_t start, Py_ssize_t n, real* tile
) noexcept nogil:
    """Where `n` values from `start` can be computed with: `tile`, or the array itself."""
    cdef Codec c = codec[0]  # a local copy stays in registers
    cdef Py_ssize_t i, done = 0
    if c.kind == WIDE:
        return <real*>array + start
    if real is float and c.kind == FLOAT16:
        done = from_float16(<uint16_t*>array + start, tile, n)
    if c.kind == BFLOAT16:
        for i in range(n):
            tile[i] = from_bits(<uint32_t>(<uint16_t*>array)[start + i] << 16)
    elif c.size == 4:
        for i in range(n):
            tile[i] = (<float*>array)[start + i]
    elif c.size == 2:
        for i in range(done, n):
            tile[i] = decode(&c, (<uint16_t*>array)[start + i])
    else:
        for i in range(n):
            tile[i] = decode(&c, (<uint8_t*>array)[start + i])
    return tile


cdef void store(
    const Codec* c, const real* tile, void* out, Py_ssize_t n, uint64_t key, uint32_t index
) noexcept nogil:
    """Round `n` values into `out`. `index` numbers the first of them, for its random bits."""
    if c.kind == WIDE:
        if <void*>tile != out:
            memcpy(out, tile, n * sizeof(real))
        return
    cdef bint has_short_cut = c.kind == BFLOAT16 or (c.size < 4 and c.bias < 127)
    if real is float and c.kind == FLOAT16 and c.ties_to_even and n % 8 == 0:
        to_float16(tile, <uint16_t*>out, n)
    elif real is float and c.ties_to_even and has_short_cut:
        store_nearest(c[0], tile, out, n)
    elif c.stochastic:
        store_rounded(c[0], True, tile, out, n, key, index)
    else:
        store_rounded(c[0], False, tile, out, n, key, index)


cdef inline void store_nearest(Codec c, const float* tile, void* out, Py_ssize_t n) noexcept nogil:
    """The usual case of `store_rounded`, in loops that do less."""
    cdef Py_ssize_t i
    c.nudge_positive = c.nudge_negative = NEARLY_HALF  # as they were, but now the compiler knows
    c.ties_to_even = True
    if c.kind == BFLOAT16:
        for i in range(n):
            (<uint16_t*>out)[i] = round_bfloat16(&c, False, tile[i], 0) >> 16
    elif c.size == 2:
        for i in range(n):
            (<uint16_t*>out)[i] = encode_nearest(&c, tile[i])
    else:
        for i in range(n):
            (<uint8_t*>out)[i] = encode_nearest(&c, tile[i])


cdef inline void store_rounded(
    Codec c, bint stochastic, const real* tile, void* out, Py_ssize_t n, uint64_t key, uint32_t index
) noexcept nogil:
    cdef uint32_t[TILE] codes
    cdef uint32_t random
    cdef Py_ssize_t i
    if real is float and c.kind == BFLOAT16:
        for i in range(n):
            random = random_bits(key, index)
            (<uint16_t*>out)[i] = round_bfloat16(&c, stochastic, tile[i], random) >> 16
            index += 1U
        return
    if real is float and c.kind == HELD_BFLOAT16:
        for i in range(n):
            random = random_bits(key, index)
            (<uint32_t*>out)[i] = round_bfloat16(&c, stochastic, tile[i], random) & 0xFFFF0000U
            index += 1U
        return

    for i in range(n):
        codes[i] = encode(&c, stochastic, tile[i], random_bits(key, index))
        index += 1U
    if c.size == 4:
        for i in range(n):
            (<float*>out)[i] = decode(&c, codes[i])
    elif c.size == 2:
        for i in range(n):
            (<uint16_t*>out)[i] = codes[i]
    else:
        for i in range(n):
            (<uint8_t*>out)[i] = codes[i]


# A master copy or remainder counts only while rounding explains its distance from the parameter.

cdef struct Tolerance:
    float max, smallest_normal, gaps_per_binade


cdef inline float clamp(float x, float limit) noexcept nogil:
    x = limit if x > limit else x
    return -limit if x < -limit else x


cdef inline bint is_fresh(Tolerance t, float param, float gap) noexcept nogil:
    cdef uint32_t binade = float_bits(param) & 0x7F800000U
    binade = min(max(binade, float_bits(t.smallest_normal)), float_bits(t.max) & 0x7F800000U)
    return fabsf(gap) * t.gaps_per_binade <= from_bits(binade)


cdef inline float with_remainder(Tolerance t, float param, float remainder) noexcept nogil:
    return param + remainder if is_fresh(t, param, remainder) else param


cdef inline float with_master(Tolerance t, float param, float master) noexcept nogil:
    return master if is_fresh(t, param, clamp(master, t.max) - clamp(param, t.max)) else param
