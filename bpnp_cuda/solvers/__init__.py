"""The iterations. They know a data term and a denoiser only through `protocols`."""
