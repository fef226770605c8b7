"""Which head a checkpoint has, and what its outputs are called."""

from typing import get_args

from tilewright.models import decoders
from tilewright.models.config import Config
from tilewright.models.encoders.modules import torch_activation
from tilewright.models.encoders.network import Task
from tilewright.models.files import Files

_AS_READ = "head_as_read.json"


def task_of(files: Files) -> Task | None:
    """By the name of the class that saved the model."""
    config = files.config()
    classes = [str(name) for name in config.get("architectures", list, [])]
    task: Task | None = next(
        (task for task in get_args(Task) if any(name.endswith(f"For{task}") for name in classes)), None
    )
    if files.is_saved and not files.kept(_AS_READ):  # by an older release, which kept only one kind of head
        is_kept = task == "SequenceClassification" and config.get("model_type", str) not in decoders.FAMILIES
        return task if is_kept else None
    if task:
        files.keep(_AS_READ, {"task": task})
    return task


def label_count(config: Config, task: Task) -> int:
    return 2 if task == "QuestionAnswering" else len(list(config.section("id2label"))) or config.size("num_labels", 2)


def label_names(config: Config, task: Task | None, count: int) -> list[str]:
    if task == "QuestionAnswering":
        return ["start", "end"]
    names = config.section("id2label")
    return [names.get(str(index), str, f"LABEL_{index}") for index in range(count)]


def score_activation(config: Config, sentence_config: Config, count: int) -> str | None:
    """CrossEncoder has kept its activation in three places over the years, and the newest wins."""
    activation = "sigmoid" if count == 1 else None
    activation = torch_activation(config, "sbert_ce_default_activation_function", activation)
    activation = torch_activation(config.section("sentence_transformers"), "activation_fn", activation)
    return torch_activation(sentence_config, "activation_fn", activation)
