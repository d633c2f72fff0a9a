"""Walking a list of candidates best first on the CPU. The keys are those of ranking.cuh."""

from typing import Any

import numpy as np

from camloom.runtime.cpu import bits_float, float_bits, inline, kernel


@inline
def make_key(score: Any, index: int) -> Any:
    bits = float_bits(score + np.float32(0))  # -0 becomes +0
    ordered = np.uint32(bits ^ (0xFFFFFFFF if bits >> 31 else 0x80000000))
    return np.uint64(ordered) << np.uint64(32) | np.uint64(0xFFFFFFFF - index)


@inline
def key_score(key: Any) -> Any:
    bits = np.uint32(key >> np.uint64(32))
    return bits_float(np.uint32(bits ^ (0x80000000 if bits >> 31 else 0xFFFFFFFF)))


@inline
def key_index(key: Any) -> Any:
    return 0xFFFFFFFF - np.int64(key & np.uint64(0xFFFFFFFF))


@kernel
def sift(heap: Any, count: int, slot: int, key: Any) -> None:
    """Sink `key` from `slot` to its place in a max-heap."""
    child = 2 * slot + 1
    while child < count:
        child += child + 1 < count and heap[child + 1] > heap[child]
        if heap[child] < key:
            break
        heap[slot] = heap[child]
        slot, child = child, 2 * child + 1
    heap[slot] = key


@inline
def make_heap(heap: Any, count: int) -> None:
    """Linear time, so that only the keys that are popped pay for their order."""
    for slot in range(count // 2 - 1, -1, -1):
        sift(heap, count, slot, heap[slot])


@inline
def pop(heap: Any, count: int) -> Any:
    """Take the best key out of a heap that holds `count`."""
    best = heap[0]
    sift(heap, count - 1, np.int64(0), heap[count - 1])
    return best
