"""GPU kernels in Triton. Import them only where `kernels.toolchain.supports_triton` is true.

All shapes are static, so that a CUDA graph can replay the launches: a tensor has `capacity` rows,
and a value on the device says how many are valid. Padding rows hold finite values, enter no batch
statistic, and have a zero gradient.
"""

import os

# The kernels expect fused multiply-adds. Triton 3.9 warns if this default is implicit.
os.environ.setdefault("TRITON_DEFAULT_FP_FUSION", "1")
