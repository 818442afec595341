"""A package for each stage, named like its params section. None imports another."""
