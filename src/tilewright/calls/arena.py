"""Places a call's temporaries in one arena. Those that are never in use at the same time share a slot."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from heapq import heappop, heappush

from tilewright.calls.launches import Launch
from tilewright.calls.script import Word
from tilewright.calls.symbols import larger, value_of, word
from tilewright.calls.views import Memory

_CHOICES = 64  # of the free slots, the last to be used. After a wide fan there may be thousands.


@dataclass(eq=False)
class _Slot:
    nbytes: int = 0
    last_use: int = -1
    sizes: set[Word] = field(default_factory=set)  # that `nbytes` is the largest of


def plan_arena(launches: Sequence[Launch], returned: Container[Memory]) -> tuple[dict[Memory, int], int]:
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
    taken: list[tuple[int, int, _Slot]] = []  # a heap, by last use
    free: list[_Slot] = []
    for number, (memory, first_use) in enumerate(first_uses.items()):
        nbytes = memory.whole.size * memory.whole.itemsize
        while taken and taken[0][0] < first_use:
            free.append(heappop(taken)[-1])
        if free:
            slot = free.pop(min(range(len(free))[-_CHOICES:], key=lambda place: _misfit(free[place], nbytes)))
        else:
            slots.append(slot := _Slot())
        if word(nbytes) not in slot.sizes:
            slot.sizes.add(word(nbytes))
            slot.nbytes = larger(slot.nbytes, nbytes)
        slot.last_use = last_uses[memory]
        heappush(taken, (slot.last_use, number, slot))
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
