"""Computes only the part of a temporary that is read, such as a padded image's gradient without its border."""

from __future__ import annotations

from collections import defaultdict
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
    if all(len(load.args) == len(box) for load, _ in reads):
        for n, extent in enumerate(buffer.shape):
            if extent.op == "const" and extent.param > 2 and not any(load.args[n] is E.ZERO for load, _ in reads):
                lows, highs = zip(*(_span(load.args[n], stage) for load, stage in reads))
                low, high = int(max(min(lows), 0)), int(min(max(highs), extent.param - 1))
                box[n] = (low, E.const(high - low + 1)) if high > low else box[n]
    return box


def narrow(flow: Dataflow) -> Dataflow:
    stages = [stage for segment in flow.segments for stage in segment.stages]
    steps = [step for segment in flow.segments for step in (*segment.head, *segment.checks)]
    whole = {*flow.updates.values(), *(s.base for s in stages), *(b for step in steps for b in buffers_of(step))}
    reads: dict[Buffer, list[tuple[Expr, Stage]]] = defaultdict(list)
    smaller: dict[Buffer, tuple[Buffer, list[int]]] = {}
    changed: dict[Stage, Stage] = {}
    for original in reversed(stages):
        stage, out = original, original.out
        is_plain = stage.kind in ("map", "reduce", "product") and not stage.is_piece and out.role == "temporary"
        if is_plain and out not in whole and reads[out] and len(stage.target.args) == len(out.shape):
            box = _box(out, reads[out])
            cuts = {i: own for i, own, n in zip(stage.target.args, box, out.shape) if own[1] is not n}
            if cuts and all(stage.domain.get(i) is out.shape[stage.target.args.index(i)] for i in cuts):
                smaller[out] = replace(out, shape=tuple(n for _, n in box)), [start for start, _ in box]
                stage = stage.substituted({i: i + start for i, (start, _) in cuts.items()})
                stage = replace(stage, domain=stage.domain | {var: n for var, (_, n) in cuts.items()})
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
