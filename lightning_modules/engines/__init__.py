"""Engines run a network: by autograd on any device, or by fused kernels on a CPU."""
