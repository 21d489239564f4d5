"""One module for each thing that `bpnp bench` times, with its `SHAPES` and a function `case(shape, device)`."""
