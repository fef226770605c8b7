"""What every architecture of encoder offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Literal, TypeAlias

from tilewright.dtypes import Array
from tilewright.models.encoders.batches import places
from tilewright.models.weights import Weights

Task: TypeAlias = Literal["SequenceClassification", "TokenClassification", "QuestionAnswering"]
Head: TypeAlias = Callable[[Any], Any]


class Network(ABC):
    """A function from sequences of ids, which lie end to end, to a state for each token."""

    width: int
    vocabulary: int
    longest: int
    type_count = 0
    summary = "first"  # the pooling that a head for whole sequences reads
    trailing_id: int | None = None  # a token that this pooling passes over at the end of a sequence

    def position_ids(self, ids: Array, lengths: Array) -> Array:
        return places(lengths)

    @abstractmethod
    def forward(self, ids: Any, positions: Any, types: Any, lengths: Any, *, first_only: bool = False) -> Any:
        """The last states: a row for each token, or for each sequence's first. It is recorded by `tw.program`."""

    @abstractmethod
    def read_head(self, weights: Weights, task: Task, outputs: int) -> Head:
        """From the state of a sequence, or of a token, to its logits."""


def last_layer(task: Task) -> str:
    """What most families call the product that gives the logits."""
    return "qa_outputs" if task == "QuestionAnswering" else "classifier"
