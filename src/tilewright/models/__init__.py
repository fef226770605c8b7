"""Whole models, with no PyTorch.

vectors = tw.models.load("sentence-transformers/all-MiniLM-L6-v2").encode(texts)
"""

from tilewright.models.decoder import Decoder
from tilewright.models.encoder import Encoder, TokenScores
from tilewright.models.generation import Completion
from tilewright.models.loading import load
from tilewright.models.sampling import Logprob

__all__ = ["Completion", "Decoder", "Encoder", "Logprob", "TokenScores", "load"]
