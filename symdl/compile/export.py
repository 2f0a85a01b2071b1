"""`Function.export`: a function as standalone C."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from symdl.analysis.checks import Check
from symdl.codegen.cpu.standalone import Alternative, Array, Library
from symdl.codegen.cpu.target import INSTRUCTION_SETS, MOST_THREADS, Cpu
from symdl.codegen.files import write_whole
from symdl.codegen.ir.program import Invoke
from symdl.compile.base import Function
from symdl.configuration import parse_simd
from symdl.errors import user_error
from symdl.graph import Constant, Variable
from symdl.graph.shared_variables import holding
from symdl.lowering.generate import GENERATING, Generated
from symdl.lowering.variants import Variant, generic


def _array(x: Variable, value: np.ndarray | None = None, is_fixed: bool = False) -> Array:
    return Array(f"{x.name}: {x.type}" if x.name is not None else str(x.type), x.dtype, x.ndim, value, is_fixed)


def _meaning(check: Check) -> str:
    """The file goes by its base name, which keeps the user's folders out of what is shipped."""
    origin, operation = check.node.origin, check.node.op.name if check.node.op else "an input"
    return f"{check.error.__name__} in {operation} ({os.path.basename(origin.file)}, line {origin.line})"


def _variants(function: Function, own: Variant, values: dict[Variable, np.ndarray]) -> list[Variant]:
    """One for the shapes that are known to matter, if any are, and one for all others."""
    computation, count = function.computation, len(function.computation.inputs)
    fixed = {x: value.shape for x, value in values.items() if x not in computation.updates}
    shapes = [*(tuple(n if n >= 0 else own.hints[~n] for n in s) for s in own.shapes[:count])]
    shapes += [value.shape for value in values.values()]
    is_general = not own.guesses and any(n < 0 for shape in own.shapes for n in shape)
    special = [] if is_general or own.extents(shapes) is None else [replace(own, strides=())]
    general = generic(computation.leaves, shapes, fixed=fixed)
    return [replace(variant, reads_coefficients=False) for variant in (*special, general)]


def _cpu(simd: str, threads: int) -> Cpu:
    try:
        chosen = parse_simd(simd)
    except ValueError as error:
        raise user_error(ValueError, f"simd cannot be {simd!r}: {error}") from None
    if not isinstance(threads, int) or not 1 <= threads <= MOST_THREADS:
        raise user_error(ValueError, f"threads must be a whole number from 1 to {MOST_THREADS}, not {threads!r}")
    return Cpu(INSTRUCTION_SETS[chosen], threads)


def _refuse_python(generated: Generated) -> None:
    for step in generated.program.all_steps():
        if isinstance(step, Invoke):
            node = generated.calls[step.function]
            assert node.op
            raise user_error(NotImplementedError, f"cannot export {node.op.name}, which calls Python", node.origin)


def export(function: Function, folder: Any, args: Sequence[Any], name: str | None, simd: str, threads: int) -> None:
    if name is None:
        name = re.sub(r"[^A-Za-z0-9_]+", "_", str(function.name or "")).lstrip("0123456789_") or "model"
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise user_error(ValueError, f"the name must be ASCII letters, digits and underscores, for C; {name!r} is not")
    cpu, (engine, own, examples) = _cpu(simd, threads), function._variant_for(args, {})
    computation, alternatives = engine.computation, []
    with holding(x.cell for x in computation.shared):
        values: dict[Variable, np.ndarray] = {x: np.array(x.cell.value) for x in computation.shared}
    places = {x: n for n, x in enumerate(computation.leaves)}
    for variant in _variants(engine, own, values):
        generated = engine._generate(variant, examples, cpu)
        _refuse_python(generated)
        operands = [places.setdefault(x, len(places)) for x in generated.operands]
        homes = [home + len(computation.inputs) if home >= 0 else -1 for *_, home in generated.routine.results]
        alternatives.append(Alternative(generated.program, [n for s in variant.shapes for n in s], operands, homes))
    library = Library(
        name,
        arguments=list(map(_array, computation.inputs)),
        shared=[_array(x, value, x not in computation.updates) for x, value in values.items()],
        constants=[_array(x, x.data, is_fixed=True) for x in places if isinstance(x, Constant)],
        outputs=list(map(_array, computation.outputs)),
        alternatives=alternatives,
        checks=list(map(_meaning, computation.optimized.checks)),
        cpu=cpu,
    )
    with GENERATING:
        files = {"h": library.header().encode(), "c": library.source().encode(), "weights": b"".join(library.weights())}
    Path(folder).mkdir(parents=True, exist_ok=True)
    for suffix, data in files.items():
        write_whole(Path(folder, f"{name}.{suffix}"), data)
