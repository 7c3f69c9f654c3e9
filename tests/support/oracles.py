"""Rounding by other means than ours, and the numbers on which to compare it."""

import struct

import gfloat
import gfloat.formats
import numpy as np

import edu_optim as eo

NAMED = [eo.bfloat16, eo.float16, eo.float8_e4m3fn, eo.float8_e5m2]
GFLOAT_MODES = {
    "nearest": gfloat.RoundMode.TiesToEven,
    "truncate": gfloat.RoundMode.TowardZero,
    "ceil": gfloat.RoundMode.TowardPositive,
    "floor": gfloat.RoundMode.TowardNegative,
}


def gfloat_format(format):
    if not format.infinities:
        return gfloat.formats.format_info_ocp_e4m3
    return gfloat.FormatInfo(
        format.name,
        k=format.bits,
        precision=format.mantissa_bits + 1,
        bias=2 ** (format.exponent_bits - 1) - 1,
        is_signed=True,
        domain=gfloat.Domain.Extended,
        has_nz=True,
        num_high_nans=2**format.mantissa_bits - 1,
        has_subnormals=True,
        is_twos_complement=False,
    )


@np.errstate(all="ignore")
def gfloat_round(values, format, mode):
    info, values = gfloat_format(format), values.astype(np.float64)
    result = gfloat.round_ndarray(info, values, GFLOAT_MODES[mode], sat=format.saturate)
    infinity = values if format.infinities else np.nan  # stays visible, even when saturating
    return np.where(np.isinf(values), infinity, result)


@np.errstate(all="ignore")
def probes(format, dtype):
    """Every value of the format, the midpoints, and the neighbours of both in `dtype`."""
    values = gfloat.decode_ndarray(gfloat_format(format), np.arange(2 ** (format.bits - 1)))
    values = values[np.isfinite(values)]
    values = np.append(values, 2 * values[-1] - values[-2])
    tiny = values[1] * 2.0 ** -np.arange(1, 70)
    points = np.concatenate([values, (values[1:] + values[:-1]) / 2, tiny, [1e38, np.inf, np.nan]])
    points = points.astype(dtype)
    points = np.concatenate([points, np.nextafter(points, np.inf), np.nextafter(points, -np.inf)])
    return np.concatenate([points, -points])


# One float32 to bfloat16, by its bits


def truncate(x):
    (bits,) = struct.unpack("I", struct.pack("f", x))
    return struct.unpack("f", struct.pack("I", bits & 0xFFFF0000))[0]


def nearest(x):
    (bits,) = struct.unpack("I", struct.pack("f", x))
    return struct.unpack("f", struct.pack("I", (bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000))[0]
