"""Fused kernels. Each has a PyTorch reference implementation, which is also its fallback."""
