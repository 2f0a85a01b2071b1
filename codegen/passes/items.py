"""A dataflow as one list of items in running order, for the passes that move work from segment to segment."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from symdl.codegen.ir import expr as E
from symdl.codegen.ir.expr import Expr
from symdl.codegen.ir.program import (
    ControlFlow,
    Dataflow,
    IfStep,
    Invoke,
    Let,
    LoopStep,
    Require,
    Segment,
    Step,
    Yield,
    buffers_of,
)
from symdl.codegen.ir.stages import Buffer, Stage, by_position


@dataclass(frozen=True)
class DataCheck:
    """One of a segment's `checks`, as against a step of its head."""

    require: Require


Item = Step | Stage | DataCheck


def items_of(flow: Dataflow) -> list[Item]:
    return [item for s in flow.segments for item in (*s.head, *s.stages, *map(DataCheck, s.checks))]


def segments_of(items: Iterable[Item]) -> list[Segment]:
    segments = [Segment()]
    for item in items:
        if isinstance(item, Stage):
            segments[-1].stages.append(item)
        elif isinstance(item, DataCheck):
            segments[-1].checks.append(item.require)
        elif segments[-1].stages or segments[-1].checks:
            segments.append(Segment([item]))
        else:
            segments[-1].head.append(item)
    return segments


def reads(item: Item) -> list[Buffer]:
    """A step with a body may read whatever it writes."""
    if isinstance(item, Stage):
        return item.reads
    return buffers_of(item.require if isinstance(item, DataCheck) else item)


def writes(item: Item) -> set[Buffer]:
    match item:
        case Stage():
            return {item.out}
        case Invoke():
            return set(item.outputs)
        case LoopStep():
            return changed_by(item.body).intersection(item.outer)
        case IfStep():
            return {*item.outputs, *(x for side in item.bodies for x in changed_by(side).intersection(item.outer))}
    return set()


def written_by(items: Iterable[Item]) -> set[Buffer]:
    return {buffer for item in items for buffer in writes(item)}


def read_by(items: Iterable[Item]) -> set[Buffer]:
    return {buffer for item in items for buffer in reads(item)}


def changed_by(flow: Dataflow) -> set[Buffer]:
    return written_by(items_of(flow)).union(flow.updates)


def nested_items(item: Item) -> list[Item]:
    return [inner for body in item.bodies for inner in items_of(body)] if isinstance(item, ControlFlow) else []


def symbols_of(item: Item) -> set[Expr]:
    """Those that it uses, other than in the shapes of the buffers that it reads."""
    match item:
        case Stage():
            exprs = [item.value, item.target, *item.domain.values(), *item.out.shape]
        case Let(value=expr) | Require(condition=expr) | DataCheck(Require(condition=expr)):
            exprs = [expr]
        case LoopStep(count=expr) | IfStep(condition=expr):
            exprs = [expr]
        case Invoke():
            exprs = [extent for _, shape in item.inputs for extent in shape]
        case Yield():
            exprs = list(item.extents.values())
        case _:
            exprs = []
    return set[Expr]().union(*(expr.symbols for expr in exprs), *map(symbols_of, nested_items(item)))


def defines(item: Item) -> Sequence[Expr]:
    """The symbols that it gives values."""
    match item:
        case Let():
            return [item.symbol]
        case Invoke() | IfStep():
            return item.found
        case LoopStep() if item.stop is not None:
            return [item.iterations]
    return []


def is_pure(item: Item) -> bool:
    """Whether it only fills buffers: it cannot fail, has no effect, and defines no symbol."""
    if isinstance(item, ControlFlow):
        return not defines(item) and all(isinstance(inner, Let) or is_pure(inner) for inner in nested_items(item))
    return isinstance(item, Stage)


def with_inlined_conditions(items: Sequence[Item]) -> list[Item]:
    """Each branch tests the value that its condition names, so that it can move without the `Let`."""
    tested = {item.condition for item in items if isinstance(item, IfStep)}
    names = {item.symbol: item for item in items if isinstance(item, Let) and item.symbol in tested}
    if not names:
        return list(items)

    def inlined(item: Item) -> Item:
        if not isinstance(item, IfStep) or item.condition not in names:
            return item
        name = names[item.condition]
        return replace(item, condition=name.value, outer=tuple(by_position({*item.outer, *reads(name)})))

    items = list(map(inlined, items))
    unused = names.keys() - {symbol for item in items for symbol in symbols_of(item)}
    return [item for item in items if not (isinstance(item, Let) and item.symbol in unused)]


def with_named_conditions(items: Iterable[Item]) -> Iterator[Item]:
    """The reverse, which is what the back ends expect."""
    names: dict[Expr, Expr] = {}
    for item in items:
        if isinstance(item, Let):
            names[item.value] = item.symbol
        elif isinstance(item, IfStep) and item.condition.op not in ("symbol", "const"):
            if item.condition not in names:
                names[item.condition] = E.symbol("s", "bool")
                yield Let(names[item.condition], item.condition)
            item = replace(item, condition=names[item.condition])
        yield item


def body_of(items: Sequence[Item], like: Dataflow, outer: Iterable[Buffer], updates: dict[Buffer, Buffer]) -> Dataflow:
    """Of the buffers in `outer`, it lists those that it touches."""
    touched = read_by(items) | written_by(items) | updates.keys()
    segments = segments_of(with_named_conditions(items))
    return replace(like, segments=segments, updates=updates, outer=frozenset(touched.intersection(outer)))


def with_producers(items: Sequence[Item], chosen: Iterable[Item], read: Iterable[Buffer] = ()) -> list[Item]:
    """Those `chosen`, those that fill the buffers `read`, and all that they need, in order."""
    wanted, needed, found = set(chosen), set(read), []
    for item in reversed(items):
        if item in wanted or not needed.isdisjoint(writes(item)):
            needed.update(reads(item))
            found.append(item)
    return found[::-1]


def without_dead_code(items: Sequence[Item], read: Iterable[Buffer]) -> list[Item]:
    """Drops the pure items that add nothing to the buffers `read` afterwards."""
    return with_producers(items, (item for item in items if not is_pure(item)), read)


def _provided_extents(items: Sequence[Item]) -> set[Expr]:
    return {extent for item in items if isinstance(item, Invoke | IfStep) for extent in defines(item)}


def _equations(items: Sequence[Item]) -> list[Require]:
    return [item for item in items if isinstance(item, Require) and not item.on_data and item.condition.op == "eq"]


def expected_extents(items: Sequence[Item]) -> dict[Expr, Expr]:
    """What the checks require of the extents that only a callback or a branch knows, or of their products."""
    provided, expected = _provided_extents(items), dict[Expr, Expr]()
    for equation in _equations(items):
        for own, other in (equation.condition.args, equation.condition.args[::-1]):
            if own.symbols and own.symbols <= provided and provided.isdisjoint(other.symbols) and not other.has_loads:
                expected.setdefault(own, other)
    return expected


def guards(items: Sequence[Item]) -> set[Require]:
    """The checks on which the memory accesses of any later item may rely.

    That a provided buffer has the expected shape matters only to its readers, unless other extents follow from it.
    """
    provided = _provided_extents(items)
    expected = {own: other for own, other in expected_extents(items).items() if own in provided}
    found = {item for item in items if isinstance(item, Require) and not item.on_data}
    for equation in _equations(items):
        rest = E.substitute(equation.condition, expected)
        if rest is E.TRUE or not provided.isdisjoint(rest.symbols):
            found.discard(equation)
    return found
