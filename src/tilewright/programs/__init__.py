"""`program`: a function of many operations, run as one native call.

The function runs once, on `Recorded` values, and leaves a graph. Lowering the graph gives one prepared call. Arguments
that miss its guards lower the graph again, and those that miss the graph's own guards record the function again.
"""

from tilewright.programs.profiles import profile
from tilewright.programs.program import program

__all__ = ["profile", "program"]
