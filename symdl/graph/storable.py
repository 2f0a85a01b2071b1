"""The base of what is pickled in symdl's own format, which `symdl.storage` writes."""

from typing import Any

from symdl import hooks


class Storable:
    """Pickles as its kind, if it has one, and its attributes. A subclass that a user defines goes by its own name."""

    __slots__ = ()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return hooks.reduced(self) or super().__reduce_ex__(protocol)

    def __copy__(self) -> Any:
        twin = object.__new__(type(self))
        state: Any = self.__getstate__()
        vars(twin).update(state or {})
        return twin
