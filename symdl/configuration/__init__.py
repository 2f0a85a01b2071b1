"""`config`: settings from `.theanorc`, then `THEANO_FLAGS`, then `SYMDL_FLAGS`, then assignment."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from operator import attrgetter
from typing import Any

import platformdirs

from symdl.codegen.cache import Cache
from symdl.codegen.cpu.target import MOST_THREADS
from symdl.configuration.sources import Flag, given_flags
from symdl.errors import nearest


def _one_of(*choices: str) -> Callable[[Any], str]:
    def parse(value: Any) -> str:
        closest = nearest(str(value), choices) if value not in choices else value
        if closest.lower() != str(value).lower():
            raise ValueError(f"did you mean {closest!r}? The choices are {', '.join(choices)}")
        return closest

    return parse


def parse_device(value: Any) -> str:
    name = str(value).lower()
    if not re.fullmatch(r"cpu|(cuda|gpu)[0-9]*", name):
        raise ValueError(f"did you mean {nearest(name, ['cpu', 'cuda', 'cuda0'])!r}? Use cpu, cuda or cuda<number>")
    return name


def _count(value: Any) -> int:
    if not str(value).isdecimal() or int(value) > MOST_THREADS:
        raise ValueError(f"it must be a whole number up to {MOST_THREADS}, or 0 for all the cores")
    return int(value)


def _megabytes(value: Any) -> int:
    if not str(value).isdecimal():
        raise ValueError("it must be a whole number")
    return int(value)


def _folder(value: Any) -> str:
    if not (path := os.fspath(value)):
        raise ValueError("it must name a folder")
    return path


def _float_type(value: Any) -> str:
    name = getattr(value, "__name__", str(value))
    name = f"float{name}" if name.isdecimal() else name
    if name == "float16":
        raise ValueError("float16 is not supported; the nearest choice is 'float32'")
    return _one_of("float64", "float32")(name)


def parse_mode(value: Any) -> Any:
    """A mode, or the name of one."""
    names = _one_of("FAST_RUN", "FAST_COMPILE", "DebugMode", "DEBUG_MODE", "NanGuardMode", "Mode")
    return value if hasattr(value, "excluding") else names(value)


_VECTORS = ("avx512", "avx2", "neon", "portable")
parse_simd = _one_of(*_VECTORS)


def parse_truth(value: Any) -> bool:
    return _one_of("False", "True", "0", "1")(str(value)) in ("True", "1")


# name: (default, parser)
_SETTINGS: dict[str, tuple[Any, Callable[[Any], Any]]] = {
    "floatX": ("float64", _float_type),
    "device": ("cpu", parse_device),
    "mode": ("FAST_RUN", parse_mode),
    "base_compiledir": (platformdirs.user_cache_dir("symdl"), _folder),
    "cache_megabytes": (1000, _megabytes),
    "on_unused_input": ("raise", _one_of("raise", "warn", "ignore")),
    "cc": (os.environ.get("CC", "cc"), str),
    "tf32": (False, parse_truth),
    "profile": (False, parse_truth),
    "optimizer_excluding": ("", str),
    "optimizer_including": ("", str),
    "compute_test_value": ("off", _one_of("off", "ignore", "warn", "raise", "pdb")),
    "threads": (0, _count),
    "simd": ("auto", _one_of("auto", *_VECTORS)),
    # Theano's other choices for these two would change results, so they cannot be ignored. "raise" only forbade.
    "cast_policy": ("custom", _one_of("custom")),
    "int_division": ("floatX", _one_of("floatX", "raise")),
}

# Theano's flags that mean nothing here. They are stored, and can be read back.
_INERT_FLAGS = """
    allow_gc assert_no_cpu_op cache_optimizations check_input check_stack_trace compiledir compiledir_format
    compute_test_value_opt contexts cxx cycle_detection deterministic exception_verbosity
    force_device init_gpu_device linker nocleanup on_opt_error on_shape_error openmp openmp_elemwise_minsize
    optimizer optimizer_requiring optimizer_verbose pickle_test_value
    print_active_device print_global_stats print_test_value profile_memory profile_optimizer
    reoptimize_unpickled_function unpickle_function warn_float64 enable_initial_driver_test
""".split()  # noqa: SIM905
_INERT_SECTIONS = """
    DebugMode NanGuardMode ProfileMode blas cmodule compile conv ctc cuda dnn experimental gcc gpu gpuarray
    gpuelemwise lib magma metaopt numpy nvcc optdb profiling pycuda scan tensor traceback unittests vm warn
""".split()  # noqa: SIM905
_INERT_DEFAULTS = {"optimizer": "fast_run", "linker": "cvm", "cxx": ""}
_SPELLINGS = {name.lower(): name for name in (*_SETTINGS, *_INERT_FLAGS, *_INERT_SECTIONS)}
_SWALLOWED = re.compile(rf"[\s,;]({'|'.join(_SETTINGS)})\s*=", re.IGNORECASE)  # a flag inside the value of another

_BEARING_ON_RESULTS = ("floatX", "device", "mode", "tf32", "cast_policy", "int_division")
_NOT_HERE = {"device": "opencl", "mode": "profile"}  # how those of Theano's choices begin that only ran otherwise


def _is_passed_over(flag: Flag, given: Collection[str]) -> bool:
    """Theano looked up the flags that it knew, so real files hold much else. Only what looks meant is refused."""
    *sections, last = flag.name.split(".")
    name, head = _SPELLINGS.get(last, last), _SPELLINGS.get(flag.name.partition(".")[0].lower())
    if not sections and name in _NOT_HERE and flag.value.lower().startswith(_NOT_HERE[name]):
        warnings.warn(f"{flag.source}: symdl has no {name}={flag.value}, and passes over it", stacklevel=2)
        return True
    if not sections and name in _SETTINGS:
        return False
    if not re.match(r"\w", last) or not re.match(r"\w", flag.name):  # switched off, as by % or --
        return True
    if inside := _SWALLOWED.findall(flag.value):
        return all(word.lower() in given for word in inside)
    if not sections:
        return name not in _INERT_FLAGS and not any(_takes(meant, flag.value) for meant in _near(name, _SETTINGS))
    if name in _SETTINGS and not _near(sections[0], ["global"]):
        return name not in _BEARING_ON_RESULTS or last in given or flag.value == str(_SETTINGS[name][0])
    return head not in _INERT_SECTIONS and name not in _SETTINGS


def _near(word: str, choices: Collection[str]) -> list[str]:
    from difflib import get_close_matches

    spellings = {} if word in _INERT_SECTIONS else {choice.lower(): choice for choice in choices}
    return [spellings[found] for found in get_close_matches(word.lower(), spellings, cutoff=0.8)]


def _takes(setting: str, value: str) -> bool:
    try:
        _SETTINGS[setting][1](value)
    except ValueError:
        return False
    return True


class _Section:
    """A group of inert flags, such as `config.nvcc`. A flag that was never set is false."""

    def __getattr__(self, name: str) -> _Section:
        if name.startswith("__"):
            raise AttributeError(name)
        return self.__dict__.setdefault(name, _Section())

    def __bool__(self) -> bool:
        return False


class Config:
    floatX: str
    device: str
    mode: Any
    base_compiledir: str
    cache_megabytes: int
    on_unused_input: str
    cc: str
    threads: int
    simd: str
    tf32: bool
    profile: bool
    optimizer_excluding: str
    optimizer_including: str
    compute_test_value: str

    def __init__(self, environment: Mapping[str, str]) -> None:
        vars(self).update({name: _INERT_DEFAULTS.get(name, False) for name in _INERT_FLAGS})
        vars(self).update({name: _Section() for name in _INERT_SECTIONS})
        vars(self).update({name: default for name, (default, _) in _SETTINGS.items()})
        flags = {flag.name.lower(): flag for flag in given_flags(environment)}  # one that loses is not even checked
        for flag in flags.values():
            name, value, source, is_in_file = flag
            if is_in_file and _is_passed_over(flag, flags):
                continue
            try:
                if swallowed := _SWALLOWED.search(value):
                    advice = "part flags with commas outside any quotes, or with new lines in a file"
                    raise ValueError(f"{swallowed[1]!r} is inside the value of {name!r}; {advice}")
                self._set_by_path(name, value)
            except (AttributeError, TypeError, ValueError) as error:
                raise ValueError(f"{source}: {error}") from None

    def _set_by_path(self, path: str, value: Any) -> None:
        head, *rest = path.split(".")
        head = _SPELLINGS.get(head.lower(), head)
        known = _SPELLINGS.get(rest[-1].lower()) if rest else None
        if rest and head not in _INERT_SECTIONS:
            section = nearest(head, _INERT_SECTIONS)
            hint = f"{known!r}, which belongs under [global]" if known else f"the section {section!r}"
            raise AttributeError(f"there is no flag {path!r}; did you mean {hint}?")
        if known in _SETTINGS:
            raise AttributeError(f"{rest[-1]!r} has no effect in the section {head!r}; it belongs under [global]")
        owner: Any = self
        *sections, name = head, *rest
        for section in sections:
            if not isinstance(getattr(owner, section), _Section):
                setattr(owner, section, _Section())
            owner = getattr(owner, section)
        setattr(owner, name, value)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"there is no flag {name!r}; did you mean {nearest(name, [*_SETTINGS, *_INERT_FLAGS])!r}?")

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in _SETTINGS and name not in _INERT_FLAGS:
            self.__getattr__(name)
        try:
            self.__dict__[name] = _SETTINGS[name][1](value) if name in _SETTINGS else value
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name} cannot be {value!r}: {error}") from None

    def __repr__(self) -> str:
        return "\n".join(f"{name} = {getattr(self, name)}" for name in _SETTINGS)


try:
    config = Config(os.environ)
except ValueError as error:
    raise error.with_traceback(None) from None


def configured_cache() -> Cache:
    return Cache(config.base_compiledir, config.cache_megabytes * 10**6)


@contextmanager
def change_flags(flags: Mapping[str, Any] | None = None, /, **more: Any) -> Iterator[None]:
    """Sets flags for a `with` block or a decorated function. Dotted names go in the mapping."""
    changes = {**(flags or {}), **more}
    before = {path: attrgetter(path)(config) for path in changes}
    try:
        for path, value in changes.items():
            config._set_by_path(path, value)
        yield
    finally:
        for path, value in before.items():
            config._set_by_path(path, value)
