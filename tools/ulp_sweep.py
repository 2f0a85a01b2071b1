"""Measures the vector math functions against mpmath, in units of the last place: `python tools/ulp_sweep.py [COUNT]`.

mpmath is too slow for millions of arguments. So NumPy's long double picks the suspects, and mpmath judges those.
"""

import sys
from fractions import Fraction

import mpmath as mp
import numpy as np
import scipy.special

import symdl
import symdl.tensor as T
from symdl.codegen.cpu.target import supported_instruction_sets
from symdl.codegen.cpu.vector_math import PI
from symdl.configuration import change_flags

FLOATS = ("float32", "float64")


def long_erfc(x):
    """SciPy's own gives zero for the subnormal results."""
    tail = scipy.special.erfcx(abs(x).astype(float)) * np.exp(-x * x)
    return np.where(x < 0, 2 - tail, tail)


# name: (symdl's function, mpmath's, NumPy's)
UNARY = {
    **{
        name: (getattr(T, name), getattr(mp, name.replace("arc", "a")), getattr(np, name))
        for name in (
            *("exp", "expm1", "log", "log1p", "log10", "sin", "cos", "tan", "sinh", "cosh", "tanh"),
            *("arcsin", "arccos", "arctan", "arcsinh", "arccosh", "arctanh"),
        )
    },
    "exp2": (T.exp2, lambda x: mp.exp(x * mp.ln2), np.exp2),
    "log2": (T.log2, lambda x: mp.log(x, 2), np.log2),
    "sigmoid": (T.nnet.sigmoid, lambda x: 1 / (1 + mp.exp(-x)), scipy.special.expit),
    "softplus": (T.nnet.softplus, lambda x: mp.log1p(mp.exp(x)) if x < 1000 else x, lambda x: np.logaddexp(x, 0)),
    "erf": (T.erf, lambda x: mp.erf(x) if abs(x) < 30 else mp.sign(x), lambda x: scipy.special.erf(x.astype(float))),
    "erfc": (
        T.erfc,
        lambda x: mp.erfc(x) if abs(x) < 30 else 1 - mp.sign(x),
        long_erfc,
    ),
}
BINARY = {"pow": (T.pow, mp.power, np.power), "arctan2": (T.arctan2, mp.atan2, np.arctan2)}
FUNCTIONS = UNARY | BINARY


def nearest_to_quarter_turns(dtype):
    """In each binade, a float that is about as close to a multiple of pi/2 as any: the hardest to reduce."""
    digits = np.finfo(dtype).nmant + 1
    turns = [(PI / 2 * Fraction(2) ** (digits - power), power) for power in range(1, 64)]
    return [float(ratio.limit_denominator(max(1, int(2**digits / ratio))).numerator) * 2.0 ** (power - digits)
            for ratio, power in turns]  # fmt: skip


def edges(dtype):
    """Where a result overflows or vanishes, or one formula gives way to another."""
    limits = np.finfo(dtype)
    ends = np.log([float(limits.max), float(limits.tiny), float(limits.smallest_subnormal)])
    reducible = 2.0 ** (limits.nmant // 2 + 4)
    switches = [0.5, 1, 2, 4, 6, 20, 45, 2**0.5, 0.5**0.5, 2**0.5 - 1, np.log(2) / 2, np.log(2) / 4, np.pi / 4]
    return np.abs([*ends, *ends / np.log(2), ends[0] - 1, ends[0] + np.log(2), *switches, reducible, 2.0**60, 2.0**100])


def spread(dtype, count, seed=0):
    """About `count` nonzero numbers of every magnitude, and more at each of the edges."""
    rng, limits, share = np.random.default_rng(seed), np.finfo(dtype), count // 6
    sizes = [
        2.0 ** rng.uniform(limits.minexp - limits.nmant, limits.maxexp - 0.01, share),
        2.0 ** rng.uniform(-30, 32, share),
        rng.uniform(0, 2, share),
        rng.uniform(0, 1, share) ** 3 * 1100,
        np.ceil(2.0 ** rng.uniform(0, limits.nmant // 2 + 5, share)) * (np.pi / 2),
        rng.choice(edges(dtype), share)
        * (1 + rng.normal(size=share) * float(limits.eps) ** rng.uniform(0.15, 1, share)),
    ]
    exactly = np.array([*edges(dtype), *nearest_to_quarter_turns(dtype), limits.tiny, limits.max], dtype)
    values = np.concatenate([np.concatenate(sizes).astype(dtype), exactly, np.nextafter(exactly, 0)])
    values = values[values != 0]
    return values * rng.choice(np.array([-1, 1], dtype), len(values))


def arguments(name, dtype, count):
    x, rng = spread(dtype, count), np.random.default_rng(1)
    if name == "arctan2":
        alike = np.clip(x * rng.uniform(-1, 1, len(x)) * (rng.random(len(x)) < 0.5), -1e38, 1e38).astype(dtype)
        other = np.where(alike == 0, rng.permutation(x), alike)
        return tuple(np.where(rng.random(len(x)) < 0.5, [x, other], [other, x]))
    if name == "pow":  # results from below the subnormals to past overflow; most negative bases get whole exponents
        x = x[abs(x) != 1]
        y = np.log(float(np.finfo(dtype).max)) * rng.uniform(-1.2, 1.05, len(x)) / np.log(abs(x).astype(float))
        return x, np.where((x < 0) & (rng.random(len(x)) < 0.9), np.rint(y), y).astype(dtype)
    return (x,)


def error(result, true, limits):
    """In ulp. Where the true value is complex the result must be NaN. Infinity is the float after the largest."""
    if isinstance(true, mp.mpc) or np.isnan(result):
        return 0.0 if isinstance(true, mp.mpc) and np.isnan(result) else np.inf
    if result * mp.sign(true) < 0:
        return np.inf
    result, true = (min(abs(mp.mpf(value)), mp.ldexp(1, limits.maxexp)) for value in (result, true))
    exponent = min(max(mp.frexp(true)[1] - 1, limits.minexp), limits.maxexp - 1) if true else limits.minexp
    return float(mp.ldexp(abs(result - true), limits.nmant - exponent))


def suspects(results, estimates, count):
    """The places of the results that are furthest from the estimates."""
    rounded = estimates.astype(results.dtype)
    distance = (abs(results - estimates) / np.spacing(abs(rounded))).astype(float)
    is_alike = (results == rounded) | np.isnan(results) & np.isnan(rounded)
    return np.argpartition(np.where(np.isnan(distance), np.where(is_alike, 0, np.inf), distance), -count)[-count:]


def worst_errors(dtype, instruction_sets, count, judged):
    """For each function and instruction set, the largest error, and the arguments that gave it."""
    points = {name: arguments(name, dtype, count) for name in ("exp", *BINARY)}
    inputs = {name: [T.vector(dtype=dtype) for _ in values] for name, values in points.items()}
    outputs = [ours(*inputs.get(name, inputs["exp"])) for name, (ours, *_) in FUNCTIONS.items()]
    results = {}
    for simd in instruction_sets:
        with change_flags(simd=simd):
            f = symdl.function([x for some in inputs.values() for x in some], outputs)
            results[simd] = dict(zip(FUNCTIONS, f(*(x for some in points.values() for x in some))))
    worst = {}
    for name, (_, exact, estimate) in FUNCTIONS.items():
        values = points.get(name, points["exp"])
        with np.errstate(all="ignore"), mp.workdps(40):
            estimates = estimate(*(x.astype(np.longdouble) for x in values))
            for simd, got in results.items():
                places = suspects(got[name], estimates, judged)
                cases = zip(got[name][places].tolist(), zip(*(x[places].tolist() for x in values)))
                worst[name, simd] = max((error(y, exact(*map(mp.mpf, at)), np.finfo(dtype)), at) for y, at in cases)
    return worst


def too_large(dtype, worst):
    """Those past 4 ulp. The `portable` sine, cosine and tangent of a huge float64 are only as good as libm's."""
    excused = [(name, "portable") for name in ("sin", "cos", "tan") if dtype == "float64"]
    return [
        (dtype, *key, ulp, at)
        for key, (ulp, at) in worst.items()
        if ulp > 4 and not (key in excused and abs(at[0]) > 2**30)
    ]


def main(count=2_000_000):
    sets = supported_instruction_sets()
    found = {dtype: worst_errors(dtype, sets, count, judged=500) for dtype in FLOATS}
    columns = [(dtype, simd) for dtype in FLOATS for simd in sets]
    print("| Function |", " | ".join(map(" ".join, columns)), "|\n|" + " --- |" * (1 + len(columns)))
    for name in sorted(FUNCTIONS):
        print(f"| `{name}` |", " | ".join(f"{found[dtype][name, simd][0]:.2f}" for dtype, simd in columns), "|")
    sys.exit("\n".join(str(case) for dtype in FLOATS for case in too_large(dtype, found[dtype])) or None)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
