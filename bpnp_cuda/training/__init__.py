"""`bpnp train`: makes the models that the package ships."""
