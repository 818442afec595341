"""Public and generated data sets, put on disk for `convert` to read."""
