"""Makes each kind of thing in a pickle again."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from symdl.compile.base import loaded_function
from symdl.errors import Origin
from symdl.graph import Apply, Constant, Variable
from symdl.graph.primitives import Body, External, Loop, PythonCall
from symdl.graph.shared_variables import Cell
from symdl.graph.types import NullType, TensorType, TupleType
from symdl.storage import migration
from symdl.storage.kinds import OBJECTS, code_of
from symdl.tensor.external import ROUTINES
from symdl.tensor.scalar_op import BY_NAME, ScalarOp
from symdl.tensor.special import polygamma_op
from symdl.transforms.user_ops import Application

Row = TypeVar("Row")


def _node(fields: Sequence[Any]) -> Variable:
    _, kind, type, op, name, origin, literals, held, inputs = fields
    x = object.__new__(kind)
    x.type, x.op, x.inputs = TensorType(*type) if isinstance(type, tuple) else type, op, inputs
    if isinstance(op, External):  # whose routine may have gained results
        x.type = op.result_type(*inputs)
    x.name, x.origin, x.literals = name, Origin(*origin), literals
    if isinstance(x, Constant):
        x.data = np.require(held, x.dtype, ["C", "A", "O"])  # protocol 5 may give a view of the caller's buffer
        x.data.flags.writeable = False
    elif held is not None:
        x.cell = held
    return x


def _cell(value: np.ndarray) -> Cell:
    made = Cell()
    made.store(value)
    return made


def _row(table: Mapping[str, Row], name: str, what: str) -> Row:
    if name not in table:  # these modules add rows as they are imported
        import symdl.random_streams
        import symdl.sparse
        import symdl.tensor.fft
        import symdl.tensor.nlinalg  # noqa: F401
    if name not in table:
        raise pickle.UnpicklingError(f"no {what} is named {name!r}; import the module that defines it first")
    return table[name]


def _scalar_op(name: str) -> ScalarOp:
    if name.startswith("polygamma"):  # made on demand, as each is another's derivative
        return polygamma_op(int(name.removeprefix("polygamma")))
    return _row(BY_NAME, name, "scalar operation")


def _external(name: str, options: dict[str, Any]) -> External:
    return _row(ROUTINES, name, "library routine").with_options(**options)


def _callback_of_0_1_0(*fields: Any) -> PythonCall:
    call = migration.library_call(*fields)
    return _external(*call) if call else migration.callback(*fields)


def _application(op: Any, inputs: Sequence[Variable], outputs: Sequence[Variable], notes: Any) -> Application:
    node = Apply(op, inputs, [])
    node.outputs += outputs  # afterwards, or they would be given a new callback
    vars(node.tag).update(notes)
    return Application(node)


_MAKERS: dict[str, Callable[..., Any]] = {
    "node": _node,
    "function": loaded_function,
    "cell": _cell,
    "scalar": _scalar_op,
    "external": _external,
    "loop": lambda parameters, results, *layout: Loop(Body(parameters, results), *layout),
    "application": _application,
    "type": TensorType,
    "tuple type": TupleType,
    "null type": lambda why, *like: NullType(why, TensorType(*like)),
    "method": migration.method,
    "code": lambda kind: migration.retired if kind in migration.RETIRED_CODE else code_of(kind),
    # Only 0.1.0 wrote these.
    "callback": _callback_of_0_1_0,
    "override": migration.call,
    "gradient rule": migration.GradientRule,
    "partial": lambda function, args, keywords: partial(function, *args, **keywords),
}


def restored(kind: str, fields: Sequence[Any]) -> Any:
    if kind in OBJECTS:
        return code_of(kind).__new__(code_of(kind))  # pickle fills in its attributes
    return (_MAKERS.get(kind) or code_of(kind))(*fields)
