"""The kernels: one file each for the torch op, its twin and the choice between them."""
