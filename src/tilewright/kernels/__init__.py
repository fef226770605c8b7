"""The generators. Each is written once for all instruction sets, and never asks for one by name."""
