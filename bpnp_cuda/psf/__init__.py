"""Point-spread functions: float64 arrays that sum to one, centred at index `size // 2`."""

from bpnp_cuda.psf.beads import clean, refuse_raw_bead
from bpnp_cuda.psf.files import load, parse
from bpnp_cuda.psf.shapes import box, disk, gaussian, motion

__all__ = ["box", "clean", "disk", "gaussian", "load", "motion", "parse", "refuse_raw_bead"]
