"""Prints codegen/cpu/coefficients.py: Chebyshev fits of what the vector math functions approximate."""

import textwrap

import mpmath as mp


def atanh_rest(z):
    return (2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 2) / z


def odd_rest(function):
    return lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z


def log_scaled_erfc(t):
    return mp.log(mp.erfc(t + 2.5)) + (t + 2.5) ** 2


# name: (formula, function, {dtype: (interval, number of coefficients)})
FITS = {
    "EXP": (
        "(exp(r) - 1 - r) / r**2",
        lambda r: mp.hyp1f1(1, 3, r) / 2,
        {"float32": ((-0.35, 0.35), 5), "float64": ((-0.35, 0.35), 11)},
    ),
    "LOG": (
        "(2*atanh(s)/s - 2) / z in z = s**2, for |s| < 0.172",
        atanh_rest,
        {"float32": ((0, 0.0295), 3), "float64": ((0, 0.0295), 7)},
    ),
    "LOG_WIDE": (
        "the same for s <= 1/3",
        atanh_rest,
        {"float32": ((0, 0.1112), 4), "float64": ((0, 0.1112), 10)},
    ),
    "LOG_TAIL": (
        "(LOG(z) - 2/3) / z",
        lambda z: (atanh_rest(z) - mp.mpf(2) / 3) / z,
        {"float64": ((0, 0.0295), 8)},
    ),
    "SIN": (
        "(sin(r)/r - 1) / z in z = r**2",
        odd_rest(mp.sin),
        {"float32": ((0, 2.5), 5), "float64": ((0, 2.5), 8)},
    ),
    "TAN": (
        "(tan(r)/r - 1) / z in z = r**2",
        odd_rest(mp.tan),
        {"float32": ((0, 0.63), 7), "float64": ((0, 0.63), 15)},
    ),
    "ATAN": ("the same for atan, up to 1", odd_rest(mp.atan), {"float32": ((0, 1), 9), "float64": ((0, 1), 21)}),
    "ASIN": (
        "the same for asin, up to 1/2",
        odd_rest(mp.asin),
        {"float32": ((0, 0.25), 5), "float64": ((0, 0.25), 13)},
    ),
    "ERF": (
        "erf(x)/x - 1 in z = x**2, for |x| <= 1",
        lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1,
        {"float32": ((0, 1), 7), "float64": ((0, 1), 13)},
    ),
    "ERFC": (
        "log(erfc(x)) + x**2 in t = x - 2.5, for x >= 1",
        log_scaled_erfc,
        {"float32": ((-1.5, 1.5), 9), "float64": ((-1.5, 3.5), 25)},
    ),
    "ERFCX": (
        "erfc(x) * exp(x**2) * (x + 2) in t = x / (x + 2) - 1/2, for x >= 0",
        lambda t: (lambda x: mp.erfc(x) * mp.exp(x**2) * (x + 2))((1 + 2 * t) / (0.5 - t)),
        {"float32": ((-0.5, 0.34), 11), "float64": ((-0.5, 0.44), 24)},
    ),
}


@mp.workdps(60)
def source():
    lines = ['"""Polynomial coefficients, highest power first. Made by tools/fit_polynomials.py."""', "", "# fmt: off"]
    for name, (formula, function, fits) in FITS.items():
        lines += [f"# {formula}", f"{name} = {{"]
        for dtype, (interval, count) in fits.items():
            numbers = ", ".join(repr(float(c)) for c in mp.chebyfit(function, interval, count))
            lines += textwrap.wrap(f'"{dtype}": ({numbers}),', 118, initial_indent=" " * 4, subsequent_indent=" " * 16)
        lines.append("}")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(source(), end="")
