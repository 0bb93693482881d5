"""Selecting the device, the precision and the threads."""

import ctypes
import logging
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numba
import torch

from jetgauge.io.errors import JetgaugeError
from jetgauge.settings import Hardware, hardware_used
from jetgauge.taggers.base import Tagger
from jetgauge.taggers.kernels.toolchain import find_toolchain_problem

log = logging.getLogger(__name__)

_DTYPES = {"bf16": torch.bfloat16, "fp32": torch.float32, "fp64": torch.float64}


def has_native_bf16(device: str) -> bool:
    """Emulated bfloat16 is both slower and coarser than float32."""
    if device == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def configure_cpu(threads: int | None) -> int:
    threads = min(threads or torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]
    numba.set_num_threads(threads)
    torch.set_num_threads(threads)
    if platform.libc_ver()[0] == "glibc":
        # Otherwise every step unmaps its buffers, and the next one takes their page faults again.
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 512 << 20)
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)
    return threads


@contextmanager
def flush_subnormals() -> Iterator[None]:
    """Flush floats below 1e-38 to zero on this thread, since a CPU is slow on them.

    In a long training, the weights and moments of inactive channels decay into that range.
    """
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


def find_gpu_problem() -> str | None:
    """Why PyTorch cannot compute on a GPU here, or None if it can."""
    if not torch.cuda.is_available():
        return "PyTorch finds no usable GPU"
    # ROCm builds list no sm_ architectures.
    architectures = re.findall(r"sm_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    oldest = min(((int(major), int(minor)) for major, minor in architectures), default=(0, 0))
    if (capability := torch.cuda.get_device_capability()) < oldest:
        return (
            f"{torch.cuda.get_device_name()} has compute capability {capability[0]}."
            f"{capability[1]}, and this build of PyTorch needs {oldest[0]}.{oldest[1]}; "
            "install a build for CUDA 12.6"
        )
    return None


@cache
def _warn_once(message: str) -> None:
    log.warning(message)


def select_device(device: str) -> str:
    """Resolve `auto`, and refuse `cuda` if no GPU is usable."""
    if device == "cpu":
        return device
    if (problem := find_gpu_problem()) is None:
        return "cuda"
    if device == "cuda":
        raise JetgaugeError(f"device is cuda, but {problem}")
    if torch.cuda.is_available():
        _warn_once(f"using the CPU: {problem}")
    return "cpu"


def configure_gpu() -> None:
    # cuDNN's default rounds the operands of float32 convolutions to 10 bits.
    torch.backends.cudnn.allow_tf32 = False
    # cuDNN's attention builds a plan for each new shape, and nearly every batch of jets has one.
    torch.backends.cuda.enable_cudnn_sdp(False)
    # Recent versions of PyTorch run some operators through Triton, OmniLearn's among them.
    backends = getattr(torch.backends, "python_native", None)
    if backends and "triton" in backends.all_dsls and (problem := find_toolchain_problem()):
        _warn_once(f"disabling PyTorch's Triton operators: {problem}")
        backends.triton.enabled = False


def require_gpu() -> None:
    """Fail unless the GPU works, so that a job cannot reserve one and run on the CPU."""
    try:
        if torch.cuda.is_available() and (problem := find_gpu_problem()):
            raise RuntimeError(problem)
        torch.ones(1, device="cuda").add_(1).item()
    except (AssertionError, RuntimeError) as error:  # A CPU-only build raises the former.
        cause = str(error).strip().splitlines()[0]
        raise JetgaugeError(
            f"this job was given a GPU and cannot use it: {cause}. To work without GPUs, set "
            "hardware.device to cpu in the config, or use_gpus to 0 in the cluster's profile"
        ) from error


def move_to_device(network: Tagger, hardware: Hardware) -> dict[str, Any]:
    """Configure `network` for `hardware`. Returns the resolved settings."""
    device, precision = select_device(hardware.device), hardware.precision
    if device == "cuda":
        configure_gpu()
    if precision == "auto":
        bf16_is_faster = device in getattr(network, "bf16_devices", (device,))
        precision = "bf16" if bf16_is_faster and has_native_bf16(device) else "fp32"
    network.to(device, torch.float64 if precision == "fp64" else torch.float32)
    network.compute_dtype = _DTYPES[precision]
    if hasattr(network, "allows_triton"):
        vars(network)["allows_triton"] = hardware.steps != "eager"
    resolved = {
        "device": device,
        "precision": precision,
        "threads": configure_cpu(hardware.threads),
    }
    hardware_used.update(resolved, gpu=torch.cuda.get_device_name() if device == "cuda" else None)
    return resolved
