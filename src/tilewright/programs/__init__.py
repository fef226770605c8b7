"""`program`: a function of many operations, run as one native call.

The function runs once, on `Recorded` values, and leaves a `Tape` of its operations. Playing the tape runs their
lowerings on one trace, which gives one prepared call. Arguments that miss its guards play the tape again.
"""

from tilewright.programs.profiles import profile
from tilewright.programs.program import program

__all__ = ["profile", "program"]
