"""Runs a cell over time: the eager loop, tracing, and the kernels made from the trace."""
