"""Benchmarks that need data or take long. Run each as `python -m benchmarks.NAME`."""
