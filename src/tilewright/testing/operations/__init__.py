"""A module for each family of operations. Its `entries(isa)` lists their kernels, each with its cases."""
