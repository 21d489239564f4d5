"""`bpnp bench`: each kernel against its twin and against the peers that are installed."""
