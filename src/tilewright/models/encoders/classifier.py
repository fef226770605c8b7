"""The head of a reranker or a classifier, with its labels."""

from typing import Any

import tilewright as tw
from tilewright.models.config import Config
from tilewright.models.encoders.bert import Bert
from tilewright.models.encoders.modules import torch_activation
from tilewright.models.weights import Weights


def has_classifier(config: Config) -> bool:
    return any(str(name).endswith("ForSequenceClassification") for name in config.get("architectures", list, []))


class Classifier:
    """`sentence_config` is config_sentence_transformers.json."""

    def __init__(self, network: Bert, config: Config, sentence_config: Config, weights: Weights) -> None:
        names = config.section("id2label")
        count = len(list(names)) or config.size("num_labels", 2)
        self._network = network
        self._head = network.read_classifier(weights, count)
        self.labels = [names.get(str(index), str, f"LABEL_{index}") for index in range(count)]

        # CrossEncoder has kept its activation in three places over the years, and the newest wins.
        activation = "sigmoid" if count == 1 else None
        activation = torch_activation(config, "sbert_ce_default_activation_function", activation)
        activation = torch_activation(config.section("sentence_transformers"), "activation_fn", activation)
        self._activation = torch_activation(sentence_config, "activation_fn", activation)

    def scores(self, ids: Any, positions: Any, types: Any, lengths: Any) -> Any:
        logits = self._head(self._network.forward(ids, positions, types, lengths, first_only=True))
        return logits if self._activation is None else tw.nn.activate(logits, self._activation)
