"""One module for each thing that `bpnp bench` times, with its `SHAPES`, `GPU_SHAPES` and `case(shape, device)`."""
