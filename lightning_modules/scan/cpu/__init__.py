"""Numba kernels: the scans made from a trace, and the products and passes around them."""
