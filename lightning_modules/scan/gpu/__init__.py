"""Triton kernels made from traced expressions, and cuDNN's scans. Only `jit` imports Triton."""
