"""Whether Triton can compile kernels on this machine. This module does not import Triton."""

import logging
import os
import shutil
import sysconfig
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor

log = logging.getLogger(__name__)

MIN_TRITON_CAPABILITY = (8, 0)


def find_toolchain_problem() -> str | None:
    """What prevents Triton from building its launchers, which are C extension modules."""
    if find_spec("triton") is None:
        return "the package triton is not installed"
    compilers = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    if not any(map(shutil.which, compilers)):
        return f"no C compiler was found ({' or '.join(compilers)}); install one, or set CC"
    # Triton reads the headers of Debian's posix_local scheme from posix_prefix.
    scheme = sysconfig.get_default_scheme().replace("posix_local", "posix_prefix")
    header = Path(sysconfig.get_path("include", scheme), "Python.h")
    if not header.exists():
        return f"{header} is missing; install Python's development headers (python3-dev)"
    return None


@cache
def can_compile_triton() -> bool:
    """For the current GPU. If it cannot, this logs the reason once."""
    problem = find_toolchain_problem()
    if (capability := torch.cuda.get_device_capability()) < MIN_TRITON_CAPABILITY:
        problem = f"the GPU's compute capability {capability} is below {MIN_TRITON_CAPABILITY}"
    if torch.version.cuda is None:
        problem = "the GPU is not NVIDIA's"
    if problem:
        log.warning("using plain PyTorch, which is slower than the Triton kernels: %s", problem)
    return problem is None


def supports_triton(tensor: Tensor) -> bool:
    """Whether the Triton kernels serve a network whose parameters are like `tensor`.

    With TRITON_INTERPRET=1 they also run on a CPU, very slowly, which serves to test them.
    """
    if tensor.dtype != torch.float32:
        return False
    return can_compile_triton() if tensor.is_cuda else os.environ.get("TRITON_INTERPRET") == "1"
