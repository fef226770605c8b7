"""Text for models to read, which needs no download."""

import inspect
import re
import textwrap
from pydoc_data.topics import topics


def paragraphs() -> list[str]:
    """The prose of the language reference that comes with Python. It changes a little between releases."""
    blocks = (block for _, topic in sorted(topics.items()) for block in topic.split("\n\n"))
    prose = (" ".join(block.split()) for block in blocks if re.fullmatch(r"[A-Z][^*=|]{200,}\.", block))
    return list(dict.fromkeys(prose))


def code() -> str:
    """A module that comes with Python, from its first function on."""
    return inspect.getsource(textwrap).partition("    def ")[2]


def sentences(count: int) -> list[str]:
    """The first sentences of those paragraphs."""
    found = (sentence for paragraph in paragraphs() for sentence in re.split(r"(?<=\.) (?=[A-Z])", paragraph))
    return list(dict.fromkeys(found))[:count]
