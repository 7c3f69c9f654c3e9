# Rounding one number. ../rounding.py says the same in NumPy.
#
# Every mode is one recipe: add a "nudge" to the bits that will be dropped, and keep the carry.
# (`encode_nearest` is a short cut to the same bits.)
# Nothing here branches on the data, so that the loops around it vectorize.

cdef extern from *:
    """
    #include <stdint.h>
    #define CAST(name, From, To) \
        static inline To name(From x) { To y; memcpy(&y, &x, sizeof y); return y; }
    CAST(float_bits, float, uint32_t)
    CAST(double_bits, double, uint64_t)
    CAST(from_bits, uint32_t, float)
    """
    const uint64_t NEARLY_HALF "(UINT64_MAX >> 1)"  # of a word's range
    uint32_t float_bits(float) noexcept nogil
    uint64_t double_bits(double) noexcept nogil
    float from_bits(uint32_t) noexcept nogil

ctypedef fused word:  # the bits of a float or of a double
    uint32_t
    uint64_t


cdef enum Kind:
    WIDE  # stored as it is computed
    BFLOAT16  # the top half of a float32
    HELD_BFLOAT16  # the same, left in the float32
    FLOAT16  # like GENERAL, but the processor can decode it and round it to nearest
    GENERAL  # any other format: at its real size, or held in a float32


cdef struct Codec:  # a Format and a rounding mode. A "code" is a number's bits in the format.
    Kind kind
    int size  # bytes in memory
    uint32_t mantissa_bits, bias, sign_shift
    uint32_t max_code, infinity_code, nan_code
    uint32_t overflow_positive, overflow_negative  # the code for a finite value that is too large
    uint64_t nudge_positive, nudge_negative  # as fractions of 2**64
    uint32_t ties_to_even
    bint stochastic


cdef Codec make_codec(format, str rounding, wide, bint held=False) except *:
    """`wide` is the format of the arithmetic. `held` keeps the rounded values in float32."""
    cdef Codec c
    memset(&c, 0, sizeof(c))
    c.size = 4 if held else format.storage.itemsize
    c.kind = GENERAL
    if format == wide:
        c.kind, c.size = WIDE, wide.storage.itemsize
        return c
    if format.name == "bfloat16":
        c.kind = HELD_BFLOAT16 if held else BFLOAT16
    if format.name == "float16" and HAS_F16C and not held:
        c.kind = FLOAT16
    c.mantissa_bits, c.bias, c.sign_shift = format.mantissa_bits, format.bias, format.bits - 1
    c.nan_code = (1 << (format.bits - 1)) - 1
    c.infinity_code = c.nan_code
    if format.infinities:
        c.infinity_code = c.nan_code >> c.mantissa_bits << c.mantissa_bits
    c.max_code = c.infinity_code - 1

    c.stochastic, c.ties_to_even = rounding == "stochastic", rounding == "nearest"
    c.nudge_positive = {"nearest": NEARLY_HALF, "ceil": UINT64_MAX}.get(rounding, 0)
    c.nudge_negative = {"nearest": NEARLY_HALF, "floor": UINT64_MAX}.get(rounding, 0)
    c.overflow_positive = c.overflow_negative = c.infinity_code
    if format.saturate or rounding in ("truncate", "floor"):
        c.overflow_positive = c.max_code
    if format.saturate or rounding in ("truncate", "ceil"):
        c.overflow_negative = c.max_code
    return c


cdef inline uint64_t next_key(uint64_t key, uint64_t counter) noexcept nogil:
    key += counter + 0x9E3779B97F4A7C15ULL
    key = (key ^ key >> 30) * 0xBF58476D1CE4E5B9ULL
    key = (key ^ key >> 27) * 0x94D049BB133111EBULL
    return key ^ key >> 31


cdef inline uint32_t spread(uint32_t pair) noexcept nogil:
    """The start of the hash. It is linear, so a loop can add spread(1) and need not multiply."""
    return pair * 0x9E3779B9U


cdef inline uint32_t mix(uint64_t key, uint32_t spread_pair) noexcept nogil:
    """The rest of the hash, but for its last step, which changes only the bottom half."""
    cdef uint32_t bits = spread_pair + <uint32_t>key
    bits = (bits ^ bits >> 16) * 0x21F0AAADU
    return (bits ^ bits >> 15 ^ <uint32_t>(key >> 32)) * 0x735A2D97U


cdef inline uint32_t random_bits(uint64_t key, uint32_t index) noexcept nogil:
    """The top 31 bits of the result are the element's random bits."""
    cdef uint32_t bits = mix(key, spread(index >> 1))
    bits ^= bits >> 16
    return bits << 16 | bits >> 16 if index & 1U else bits


cdef inline word nudge(
    const Codec* c, bint stochastic, word negative, word odd, uint32_t random
) noexcept nogil:
    """What to add to the dropped bits, as a fraction of the word's range."""
    cdef int width = 8 * sizeof(word)
    cdef word if_positive = c.nudge_positive >> (64 - width)
    cdef word if_negative = c.nudge_negative >> (64 - width)
    if stochastic:
        return <word>(random & 0xFFFFFFFEU) << (width - 32)
    return (if_negative if negative else if_positive) + (odd & c.ties_to_even)


cdef inline uint32_t signed_code(
    const Codec* c, word code, word negative, word size, word infinity
) noexcept nogil:
    """Finish the `code` of a rounded size: see to overflow, infinity, NaN and the sign."""
    cdef word overflow = c.overflow_negative if negative else c.overflow_positive
    code = overflow if code > c.max_code else code
    code = c.infinity_code if size == infinity else code
    code = c.nan_code if size > infinity else code
    return <uint32_t>(code | negative << c.sign_shift)


cdef inline uint32_t encode_bits(
    const Codec* c, bint stochastic, word bits, uint32_t random
) noexcept nogil:
    cdef word one = 1, width = 8 * sizeof(word)
    cdef word fraction_bits = 23 if word is uint32_t else 52
    cdef word bias = 127 if word is uint32_t else 1023
    cdef word infinity = (2 * bias + one) << fraction_bits
    cdef word negative = bits >> (width - one), size = bits << 1 >> 1

    cdef word exponent = max(size >> fraction_bits, one)
    cdef word significand = size - ((exponent - one) << fraction_bits)
    cdef word lowest = bias + one - c.bias  # below this exponent the result is subnormal
    cdef word raised = max(exponent, lowest)
    cdef word drop = fraction_bits - c.mantissa_bits + raised - exponent

    # Split the significand at the last kept bit. Whatever falls off the end of `dropped` sets
    # its lowest bit, so that "a little over a half" never looks like a tie.
    cdef word kept = significand >> min(drop, width - one)
    cdef word excess = min(max(drop, width) - width, width - one)
    cdef word dropped = (significand >> excess) << 1 << (width - one - min(drop, width - one))
    dropped = dropped if drop < width else significand >> excess
    dropped |= <word>(significand >> excess << excess != significand)

    cdef word carry = dropped > ~nudge(c, stochastic, negative, kept & one, random)
    cdef word code = ((raised - lowest) << c.mantissa_bits) + kept + carry
    return signed_code(c, code, negative, size, infinity)


cdef inline uint32_t encode(const Codec* c, bint stochastic, real x, uint32_t random) noexcept nogil:
    if real is float:
        return encode_bits[uint32_t](c, stochastic, float_bits(x), random)
    else:
        return encode_bits[uint64_t](c, stochastic, double_bits(x), random)


cdef inline uint32_t encode_nearest(const Codec* c, float x) noexcept nogil:
    """A third of the work of `encode`, for a format with less range than float32.

    Adding a large power of two pushes the unwanted bits off the end, and the processor rounds.
    """
    cdef uint32_t size = float_bits(x) & 0x7FFFFFFFU, drop = 23U - c.mantissa_bits
    cdef uint32_t lowest = (128U - c.bias) << 23, too_large = (129U + c.bias) << 23
    cdef uint32_t capped = min(size, too_large), binade = capped & 0x7F800000U
    binade = max(binade, lowest)
    cdef uint32_t large = binade + (drop << 23)
    cdef uint32_t kept = float_bits(from_bits(capped) + from_bits(large)) - large
    cdef uint32_t code = ((binade - lowest) >> drop) + kept
    return signed_code[uint32_t](c, code, float_bits(x) >> 31, size, 0x7F800000U)


cdef inline float decode(const Codec* c, uint32_t code) noexcept nogil:
    cdef uint32_t size = code & c.nan_code
    cdef uint32_t bits = (size << (23U - c.mantissa_bits)) + ((127U - c.bias) << 23)
    cdef float smallest_normal = from_bits((128U - c.bias) << 23)
    cdef uint32_t subnormal = float_bits(from_bits(bits + 0x800000U) - smallest_normal)
    bits = bits if size >> c.mantissa_bits else subnormal
    bits = 0x7F800000U if size == c.infinity_code else bits
    bits = 0x7FC00000U if (size > c.infinity_code) | (size == c.nan_code) else bits
    return from_bits(bits | code >> c.sign_shift << 31)


# bfloat16 has float32's exponent, so the carry can run straight into the bits that are kept.

cdef inline uint32_t round_bfloat16(
    const Codec* c, bint stochastic, float x, uint32_t random
) noexcept nogil:
    """The result is in the top half; the bottom half is junk."""
    cdef uint32_t bits = float_bits(x)
    bits += nudge[uint32_t](c, stochastic, bits >> 31, bits >> 16 & 1U, random) >> 16
    return bits if x == x else 0x7FC00000U
