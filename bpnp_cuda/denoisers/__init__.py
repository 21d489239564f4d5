"""Denoisers: callables `(x, sigma) -> x` on NCHW tensors."""
