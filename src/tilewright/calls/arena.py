"""Places a call's temporaries in one arena. Those that are never in use at the same time share a slot."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tilewright.calls.launches import Launch
from tilewright.calls.script import Word
from tilewright.calls.symbols import larger, value_of, word
from tilewright.calls.views import Memory


@dataclass(eq=False)
class _Slot:
    nbytes: int = 0
    last_use: int = -1
    sizes: set[Word] = field(default_factory=set)  # that `nbytes` is the largest of


def plan_arena(launches: Sequence[Launch], returned: Sequence[Memory]) -> tuple[dict[Memory, int], int]:
    """The offset of each temporary that is not returned, and the size of the arena. Both follow the call's sizes."""
    last_uses: dict[Memory, int] = {}
    first_uses: dict[Memory, int] = {}
    for number, launch in enumerate(launches):
        for view in launch.views.values():
            if view.memory.owner is None and view.memory not in returned:
                first_uses.setdefault(view.memory, number)
                last_uses[view.memory] = number

    slots: list[_Slot] = []
    homes: dict[Memory, _Slot] = {}
    for memory, first_use in first_uses.items():
        nbytes = memory.whole.size * memory.whole.itemsize
        free = [slot for slot in slots if slot.last_use < first_use]
        if free:
            slot = min(free, key=lambda slot: _misfit(slot, nbytes))
        else:
            slots.append(slot := _Slot())
        if word(nbytes) not in slot.sizes:
            slot.sizes.add(word(nbytes))
            slot.nbytes = larger(slot.nbytes, nbytes)
        slot.last_use = last_uses[memory]
        homes[memory] = slot

    offsets: dict[_Slot, int] = {}
    total = 0
    for slot in slots:
        offsets[slot] = total
        total += (slot.nbytes + 63) & -64
    return {memory: offsets[slot] for memory, slot in homes.items()}, total


def _misfit(slot: _Slot, nbytes: int) -> tuple[int, int]:
    """Least growth first. Then the slot that was used last, which is the likeliest to be in the cache."""
    return max(value_of(nbytes) - value_of(slot.nbytes), 0), -slot.last_use
