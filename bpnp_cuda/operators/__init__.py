"""Blurs, and the data step of each."""
