"""A model's tokenizer. Whatever its files are, they become the contents of one tokenizer.json, called a *spec*."""

from tilewright.models.tokenizer.codec import BREAK, Text, Tokenizer, check_text
from tilewright.models.tokenizer.reading import read_tokenizer

__all__ = ["BREAK", "Text", "Tokenizer", "check_text", "read_tokenizer"]
