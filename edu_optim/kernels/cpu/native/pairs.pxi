# For fused loops whose arrays are all bfloat16. Two neighbours are read as one 32-bit word, so
# widening is a shift or a mask, and no value has to change its place in the vector.

cdef extern from *:
    ctypedef uint32_t* pairs "uint32_t* __restrict"


cdef inline float first(uint32_t pair) noexcept nogil:
    return from_bits(pair << 16)


cdef inline float second(uint32_t pair) noexcept nogil:
    return from_bits(pair & 0xFFFF0000U)


cdef inline float truncated(float x) noexcept nogil:
    return second(float_bits(x))


cdef inline uint32_t round_pair(
    bint stochastic, float a, float b, uint64_t key, uint32_t spread_pair
) noexcept nogil:
    """Round to nearest, or stochastically, as `round_bfloat16` does.

    NaN needs no test here: every NaN that comes of bfloat16 inputs has an empty bottom half,
    so nothing carries.
    """
    cdef uint32_t x = float_bits(a), y = float_bits(b), bits = mix(key, spread_pair)
    if stochastic:
        x += bits >> 16
        y += (bits ^ bits >> 16) & 0xFFFFU
    else:
        x += 0x7FFFU + (x >> 16 & 1U)
        y += 0x7FFFU + (y >> 16 & 1U)
    return x >> 16 | y & 0xFFFF0000U
