"""The encoders' architectures, and what goes before and after them."""

from tilewright.models.encoders.bert import Bert
from tilewright.models.encoders.distilbert import DistilBert
from tilewright.models.encoders.mpnet import MPNet
from tilewright.models.encoders.roberta import Roberta

# By the `model_type` of config.json.
FAMILIES: dict[str, type[Bert]] = {
    "bert": Bert,
    "distilbert": DistilBert,
    "mpnet": MPNet,
    "roberta": Roberta,
    "xlm-roberta": Roberta,
}
