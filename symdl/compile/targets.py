"""The one place where the name of a device becomes a target."""

from __future__ import annotations

import string
from typing import Any

from symdl.codegen.cpu.target import INSTRUCTION_SETS, Cpu, available_threads, supported_instruction_sets
from symdl.codegen.cuda.target import Gpu
from symdl.codegen.target import Target
from symdl.configuration import config, parse_device
from symdl.errors import user_error


def configured_cpu() -> Cpu:
    supported = supported_instruction_sets()
    if config.simd not in ("auto", *supported):
        raise user_error(ValueError, f"this processor lacks simd={config.simd}; it has {', '.join(supported)}")
    isa = INSTRUCTION_SETS[supported[0] if config.simd == "auto" else config.simd]
    return Cpu(isa, config.threads or available_threads())


def configured_gpu(device: str) -> Gpu:
    """The first one, unless the name ends in a number."""
    return Gpu(int(device.lstrip(string.ascii_letters) or 0), config.tf32)


def target_named(given: Any) -> Target:
    try:
        device = parse_device(config.device if given is None else given)
    except ValueError as error:
        raise user_error(ValueError, f"the device cannot be {given!r}: {error}") from None
    return configured_cpu() if device == "cpu" else configured_gpu(device)


def is_present(device: str) -> bool:
    if device == "cpu":
        return True
    from symdl.codegen.cuda.device import open_device
    from symdl.codegen.cuda.installation import DeviceError

    try:
        open_device(configured_gpu(device).number)
    except DeviceError:
        return False
    return True
