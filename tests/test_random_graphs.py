import pytest
from fuzzing.comparison import check_random_graph
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

import symdl
from codegen.cpu.target import supported_instruction_sets


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize("simd", supported_instruction_sets() if symdl.config.device == "cpu" else ["auto"])
def test_compiled_agrees_with_interpreted(simd, threads, configure):
    configure(simd=simd, threads=threads)

    @seed(f"{simd} {threads}")
    @settings(max_examples=50, deadline=None, database=None, suppress_health_check=list(HealthCheck))
    @given(st.randoms(use_true_random=True))
    def check(rng):
        check_random_graph(rng)

    check()
