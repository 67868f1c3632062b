"""Mixed precision and compilation for the training device."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

import torch

Function = TypeVar("Function", bound=Callable[..., Any])

# Queried once: the compiler cannot trace these calls, and would recompile at every step.
_CPU_HAS_BF16 = any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16")))


@torch.compiler.assume_constant_result
def has_native_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return _CPU_HAS_BF16


def autocast(device: torch.device) -> torch.autocast:
    """Use bf16 where `device` has it natively, else float32: emulated bf16 is slower than that."""
    return torch.autocast(device.type, torch.bfloat16, has_native_bf16(device), cache_enabled=False)


def compile_if(enabled: bool, function: Function) -> Function:
    return cast(Function, torch.compile(function, dynamic=False)) if enabled else function


def keep_depthwise_in_float32(net: torch.nn.Module) -> None:
    """On a CPU, the gradients of depthwise convolutions take 20 times longer in bf16."""

    def forward(conv: torch.nn.Conv2d, features: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cpu", enabled=False):
            return torch.nn.Conv2d.forward(conv, features.float()).to(features.dtype)

    for conv in net.modules():
        if isinstance(conv, torch.nn.Conv2d) and conv.groups > 1:
            conv.forward = partial(forward, conv)  # type: ignore[method-assign]
