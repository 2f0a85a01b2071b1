"""The inline math functions against mpmath, in units of the last place."""

import mpmath as mp
import numpy as np
import pytest

import symdl
import symdl.tensor as T
from symdl.codegen.cpu import coefficients
from symdl.codegen.cpu.target import supported_instruction_sets
from tests.support.back_end_checks import check_special_values
from tools.fit_polynomials import source
from tools.ulp_sweep import UNARY, error, spread, suspects, too_large, worst_errors

every_target = pytest.mark.parametrize("simd", supported_instruction_sets())
both_floats = pytest.mark.parametrize("dtype", ["float32", "float64"])


@every_target
@both_floats
def test_within_four_ulp(simd, dtype, configure):
    configure(simd=simd)
    worst = worst_errors(dtype, [simd], count=20_000, judged=60)
    assert not too_large(dtype, worst)


def test_the_measure_sees_each_kind_of_error():
    limits = np.finfo("float32")
    assert error(1 + 3 * float(limits.eps), mp.mpf(1), limits) == 3
    assert error(0.0, mp.mpf(5 * float(limits.smallest_subnormal)), limits) == 5
    assert error(np.inf, mp.mpf(10) ** 50, limits) == error(np.nan, mp.mpc(0, 1), limits) == 0
    assert min(error(wrong, mp.mpf(1e38), limits) for wrong in (np.inf, np.nan, -1e38)) > 4
    results, estimates = np.array([1, np.nan, 2.001, np.inf, np.nan], "float32"), np.array([1, 1, 2, 1e50, np.nan])
    with np.errstate(all="ignore"):
        assert set(suspects(results, estimates, 2)) == {1, 2}


@every_target
@both_floats
def test_special_values_match_numpy(simd, dtype, configure):
    configure(simd=simd)
    check_special_values(dtype)


@both_floats
def test_scalars_and_vectors_give_the_same_bits(dtype):
    x, v, values = T.scalar(dtype=dtype), T.vector(dtype=dtype), spread(dtype, 200)
    one, many = (symdl.function([z], [ours(z) for ours, *_ in UNARY.values()]) for z in (x, v))
    np.testing.assert_array_equal(np.transpose([one(value) for value in values]), many(values))


def test_the_coefficients_are_those_that_the_fit_gives():
    with open(coefficients.__file__) as file:
        assert file.read() == source()


@both_floats
def test_logarithms_of_exact_powers_are_whole(dtype):
    x, powers = T.vector(dtype=dtype), np.arange(11)
    assert T.log10(x).eval({x: (10.0**powers).astype(dtype)}).tolist() == powers.tolist()
    assert T.log2(T.exp2(x)).eval({x: powers.astype(dtype) - 5}).tolist() == (powers - 5).tolist()
