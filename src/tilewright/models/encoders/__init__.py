"""The encoders' architectures, and what goes before and after them."""

from collections.abc import Callable

from tilewright.models import decoders
from tilewright.models.config import Config
from tilewright.models.encoders.bert import Bert
from tilewright.models.encoders.distilbert import DistilBert
from tilewright.models.encoders.electra import Electra
from tilewright.models.encoders.heads import task_of
from tilewright.models.encoders.modernbert import ModernBert
from tilewright.models.encoders.modules import listed_modules
from tilewright.models.encoders.mpnet import MPNet
from tilewright.models.encoders.network import Network
from tilewright.models.encoders.of_decoder import OfDecoder
from tilewright.models.encoders.roberta import Roberta
from tilewright.models.files import Files
from tilewright.models.weights import Weights

# By the `model_type` of config.json.
FAMILIES: dict[str, Callable[[Config, Weights], Network]] = {
    "bert": Bert,
    "camembert": Roberta,
    "distilbert": DistilBert,
    "electra": Electra,
    "modernbert": ModernBert,
    "mpnet": MPNet,
    "roberta": Roberta,
    "xlm-roberta": Roberta,
}


def is_encoder(files: Files) -> bool:
    """A decoder's architecture is one if it has sentence-transformers' modules or a head, or sees both ways."""
    config = files.config()
    if config.choice("model_type", [*FAMILIES, *decoders.FAMILIES]) in FAMILIES:
        return True
    return bool(listed_modules(files) or task_of(files) or config.flag("use_bidirectional_attention", False))


def read_network(files: Files, weights: Weights) -> Network:
    config = files.config()
    if family := FAMILIES.get(config.get("model_type", str)):
        return family(config, weights)
    predicts_tokens = any(module.kind == "LogitScore" for module in listed_modules(files))
    return OfDecoder(config, weights, predicts_tokens=predicts_tokens)
