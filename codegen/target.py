"""What the compiler asks of a target: a `Cpu` or a `Gpu`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, Protocol

from symdl.codegen.cache import KernelCache

if TYPE_CHECKING:
    from symdl.codegen.ir.program import Dataflow, Program, Rendered


class BackEnd(NamedTuple):
    schedule: Callable[[Dataflow], Program]
    render: Callable[[Program], Rendered]


class Target(Protocol):
    """Its `repr` enters the cache's key, so it shows every property that the generated code depends on."""

    @property
    def device(self) -> str:
        """Its name, as `function` takes it."""

    @property
    def language(self) -> str:
        """That of the generated source."""

    @property
    def layout_lanes(self) -> int:
        """The width of the vectors that lowering lays buffers out for. With 1, they stay row-major."""

    @property
    def tf32(self) -> bool:
        """Whether a float32 product may round its operands to TensorFloat-32."""

    def back_end(self, arguments: int, cache: KernelCache | None, is_draft: bool) -> BackEnd:
        """For a routine whose first operands are so many arguments. Only this imports the tilers and printers."""
