"""`Frame`: the special tokens that a tokenizer sets around a text or a pair, and the cutting of texts to fit in it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tilewright.models.tokenizer.specs import Spec


class _Slot(NamedTuple):
    content: int | list[int]  # the number of a text, or the ids of special tokens
    type: int = 0


class Frame:
    def __init__(self, post_processor: Spec | None, texts: int) -> None:
        self._slots = _slots(post_processor, texts) or [_Slot(text, type=text) for text in range(texts)]
        self._length = len(self.around([[]] * texts)[0])
        last = self._slots[-1].content
        self.closing = 0 if isinstance(last, int) else len(last)  # how many special tokens end a sequence

    def around(self, texts: Sequence[list[Any]]) -> tuple[list[Any], list[int]]:
        """The tokens of the whole sequence, and their types."""
        tokens: list[Any] = []
        types: list[int] = []
        for content, kind in self._slots:
            run = texts[content] if isinstance(content, int) else content
            tokens += run
            types += [kind] * len(run)
        return tokens, types

    def within(self, limit: int, texts: Sequence[list[Any]], keeps_start: bool) -> tuple[list[Any], list[int]]:
        """Like `around`, with at most `limit` tokens. Of a pair, the longer text is cut first."""
        room = limit - self._length
        if room < 0:
            raise ValueError(f"the model takes {limit} tokens, and its tokenizer adds {self._length} of its own")
        kept = list(texts)
        for done, index in enumerate(sorted(range(len(texts)), key=lambda index: len(texts[index]))):
            count = min(len(texts[index]), room // (len(texts) - done))
            kept[index] = texts[index][:count] if keeps_start else texts[index][len(texts[index]) - count :]
            room -= count
        return self.around(kept)


def _slots(processor: Spec | None, texts: int) -> list[_Slot]:
    """Empty if the processor adds nothing."""
    match processor:
        case None | {"type": "ByteLevel"}:
            return []
        case {"type": "Sequence", "processors": steps}:
            adding = [slots for step in steps if (slots := _slots(step, texts))]
            if len(adding) < 2:
                return adding[0] if adding else []
        case {"type": "RobertaProcessing", "cls": [_, first], "sep": [_, last]}:
            return [_Slot([first]), _Slot(0), _Slot([last]), _Slot([last]), _Slot(1), _Slot([last])][: 3 * texts]
        case {"cls": [_, first], "sep": [_, last]}:
            return [_Slot([first]), _Slot(0), _Slot([last]), _Slot(1, 1), _Slot([last], 1)][: 1 + 2 * texts]
        case {"single": single, "pair": pair}:
            return [_slot(item, processor) for item in (single if texts == 1 else pair)]
    raise ValueError(f"its post_processor is not supported: {str(processor)[:80]}")


def _slot(item: Spec, template: Spec) -> _Slot:
    """Of each two spellings, the second is that of tokenizers 1.x."""
    match item:
        case {"Sequence": {"id": name, "type_id": kind}} | {"seq": name, "type_id": kind}:
            return _Slot("AB".index(name), kind)
        case {"SpecialToken": {"id": name, "type_id": kind}}:
            return _Slot(template["special_tokens"][name]["ids"], kind)
    return _Slot(list(item["ids"]), item["type_id"])
