"""Deblurring folders of files: resumable, on one machine or a Dask cluster."""

from bpnp_cuda.batch.run import deblur_files
from bpnp_cuda.batch.summary import Failure, Summary

__all__ = ["Failure", "Summary", "deblur_files"]
