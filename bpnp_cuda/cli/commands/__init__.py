"""The subcommands. They import torch inside `command`, so that `bpnp --help` is quick."""
