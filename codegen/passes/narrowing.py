"""Bounds inference: computes only the part of a temporary that is read, such as a gradient without its padding.

t[0:10] = f(x[0:10]);  y = g(t[1:9])
becomes
t[0:8] = f(x[1:9]);  y = g(t[0:8])
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from symdl.codegen.ir import expr as E
from symdl.codegen.ir.expr import Expr
from symdl.codegen.ir.program import Dataflow, buffers_of
from symdl.codegen.ir.spans import ANY, Span, span_of
from symdl.codegen.ir.stages import Buffer, Stage


def _span(index: Expr, stage: Stage) -> Span:
    spans: dict[Expr, Span] = {var: (0, n.param - 1) for var, n in stage.domain.items() if n.op == "const"}
    for expr in E.walk([index], spans.__contains__):
        if expr.op == "const" and expr.dtype == E.INDEX:
            spans[expr] = expr.param, expr.param
        else:
            spans[expr] = span_of(expr, [spans[arg] for arg in expr.args]) if expr.args else ANY
    return spans[index]


def _box(buffer: Buffer, reads: list[tuple[Expr, Stage]]) -> list[tuple[int, Expr]]:
    """Where the part that is read starts along each axis, and its length. That is never 1, which would drop a loop."""
    box = [(0, extent) for extent in buffer.shape]
    if any(len(load.args) != len(box) for load, _ in reads):
        return box
    for n, extent in enumerate(buffer.shape):
        if extent.op == "const" and extent.param > 2 and not any(load.args[n] is E.ZERO for load, _ in reads):
            lows, highs = zip(*(_span(load.args[n], stage) for load, stage in reads))
            low, high = int(max(min(lows), 0)), int(min(max(highs), extent.param - 1))
            if high > low:
                box[n] = low, E.const(high - low + 1)
    return box


def _fills_a_temporary(stage: Stage) -> bool:
    is_indexed = len(stage.target.args) == len(stage.out.shape)
    return is_indexed and stage.kind not in ("scan", "write") and not stage.is_piece and stage.out.role == "temporary"


def narrow(flow: Dataflow) -> Dataflow:
    stages = [stage for segment in flow.segments for stage in segment.stages]
    steps = [step for segment in flow.segments for step in (*segment.head, *segment.checks)]
    whole = {*flow.updates.values(), *(s.base for s in stages), *(b for step in steps for b in buffers_of(step))}
    reads: dict[Buffer, list[tuple[Expr, Stage]]] = defaultdict(list)
    smaller: dict[Buffer, tuple[Buffer, Sequence[int]]] = {}
    changed: dict[Stage, Stage] = {}
    for original in reversed(stages):
        stage, out = original, original.out
        if _fills_a_temporary(stage) and out not in whole and out.shape and reads[out]:
            starts, shape = zip(*_box(out, reads[out]))
            cut = {i: n for n, i in enumerate(stage.target.args) if shape[n] is not out.shape[n]}
            if cut and all(stage.domain.get(i) is out.shape[n] for i, n in cut.items()):
                smaller[out] = replace(out, shape=shape), starts
                stage = stage.substituted({i: i + starts[n] for i, n in cut.items()})
                stage = replace(stage, domain=stage.domain | {i: shape[n] for i, n in cut.items()})
        changed[original] = stage
        for load in stage.loads:
            reads[load.param].append((load, stage))

    def moved(load: Expr) -> Expr:
        if load.param not in smaller:
            return load
        buffer, starts = smaller[load.param]
        return buffer[[i - start for i, start in zip(load.args, starts)]]

    def final(stage: Stage) -> Stage:
        return stage if smaller.keys().isdisjoint([stage.out, *stage.reads]) else changed[stage].with_loads(moved)

    return replace(flow, segments=[replace(s, stages=list(map(final, s.stages))) for s in flow.segments])
