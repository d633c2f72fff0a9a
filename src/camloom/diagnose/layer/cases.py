"""The inputs that a layer is tried on, made from the user's example, each with the reference's answer."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from camloom.engine import BatchProfile
from camloom.errors import LayerError
from camloom.layers.call import Call

# Of each value plus the result's mean size: some 250 roundings of float32, and 10 of float16.
TOLERANCES = {"float32": 3e-5, "float16": 1e-2}


@dataclass(frozen=True, eq=False)
class Case:
    name: str
    tensors: list[Any]
    answers: list[list[Any]]  # a float16 case has two: computed in float32, and in float16
    tolerance: float
    made_up: bool

    def __str__(self) -> str:
        return f"{self.name} ({self.tensors[0].dtype}{list(self.tensors[0].shape)})"

    def wrong(self, index: int, result: Any) -> Any:
        """Which elements of a result match no answer."""
        masks = [differs(result, answer[index], self.tolerance) for answer in self.answers]
        # Made-up numbers may lie outside what the layer is meant for, which the reference shows by giving NaN.
        judged = np.isfinite(self.answers[0][index]) if self.made_up else True
        return np.logical_and.reduce(masks) & judged

    def is_right(self, results: Sequence[Any]) -> bool:
        return not any(self.wrong(index, result).any() for index, result in enumerate(results))


def differs(result: Any, expected: Any, tolerance: float) -> Any:
    if expected.dtype.kind != "f":
        return np.asarray(result != expected)
    wide = np.promote_types(expected.dtype, np.float32)
    sizes = np.abs(expected[np.isfinite(expected)], dtype=wide)
    floor = max(tolerance * sizes.mean(), np.finfo(expected.dtype).tiny) if sizes.size else 0
    with np.errstate(all="ignore"):
        return np.asarray(~np.isclose(result.astype(wide), expected.astype(wide), tolerance, floor, equal_nan=True))


class Cases:
    """Raises LayerError if the reference fails on the example or at a batch of the profile."""

    def __init__(self, call: Call, examples: list[Any], profile: BatchProfile, tolerance: float | None) -> None:
        self.call, self.profile, self._tolerance = call, profile, tolerance
        self._random = np.random.default_rng(0)
        self.notes: list[str] = []
        self._examples = [x.astype(np.float32) if x.dtype.kind == "f" else x for x in examples]
        self.all = [self._case("the example", self._examples, made_up=False)]
        first, inputs = examples[0], call.layer.parameters.inputs
        self._weights = [self._varied(x) for x in self._examples]
        guesses = _which_are_batched([x.shape for x in examples], len(inputs))
        for self.batched in guesses:
            try:
                self.batches = [self._case(f"batch {size}", self._made(size)) for size in dict.fromkeys(profile)]
                break
            except LayerError:
                if self.batched == guesses[-1]:
                    raise
        if shared := [name for name, batched in zip(inputs, self.batched, strict=False) if not batched]:
            self.notes.append(f"{', '.join(shared)} was taken to be the same for all samples, like a weight")
        self.all += self.batches
        self._add("odd sizes", self._odd())
        if first.dtype.kind == "f":
            self._add("float16", iter([[_narrowed(x) for x in self._made(max(profile.opt, 2))]]))

    def _add(self, name: str, options: Iterator[list[Any]]) -> None:
        reason = "the example has no axis to change"
        for tensors in options:
            try:
                self.all.append(self._case(name, tensors))
                return
            except LayerError as error:
                reason = str(error)
        self.notes.append(f"not checked at {name}: {reason}")

    def _case(self, name: str, tensors: list[Any], made_up: bool = True) -> Case:
        def answer(arrays: list[Any]) -> list[Any]:
            return [x.copy() for x in self.call.on_host([x.copy() for x in arrays], self.call.layer.reference)]

        dtype = "float16" if tensors[0].dtype == np.float16 else "float32"
        with np.errstate(all="ignore"):
            try:
                answers = [answer(tensors)]
            except LayerError as error:
                raise LayerError(f"{error}. Seen at {name} ({tensors[0].dtype}{list(tensors[0].shape)})") from error
            if dtype == "float16":
                exact = answer([x.astype(np.float32) if x.dtype == dtype else x for x in tensors])
                answers.insert(0, [x.astype(like.dtype) for x, like in zip(exact, answers[0], strict=True)])
        tolerance = TOLERANCES[dtype] if self._tolerance is None else self._tolerance
        return Case(name, tensors, answers, max(tolerance, TOLERANCES[dtype] * (dtype == "float16")), made_up)

    def _odd(self) -> Iterator[list[Any]]:
        """Sizes that no block or vector width divides, on as many axes as the reference lets change."""
        shape = self._examples[0].shape
        axes = range(1, len(shape))
        batch = min(max(3, self.profile.min), self.profile.max)
        for changed in dict.fromkeys([tuple(axes), tuple(axes[1:]), tuple(axes[:-1]), *((axis,) for axis in axes)]):
            odd = {axis: (shape[axis] | 1) + 2 * (1 + axis % 2) for axis in changed}
            if odd:
                yield self._made(batch, odd)

    def _made(self, batch: int, sizes: dict[int, int] | None = None) -> list[Any]:
        """Every sample differs, and has both signs, however tame the example is."""
        tensors, first = [], self._examples[0].shape
        for example, weight, batched in zip(self._examples, self._weights, self.batched, strict=True):
            if not batched:
                tensors.append(weight)
                continue
            follows = {axis: size for axis, size in (sizes or {}).items() if example.shape[axis:][:1] == (first[axis],)}
            shape = [batch, *(follows.get(axis, size) for axis, size in enumerate(example.shape) if axis)]
            values = self._random.choice(example.ravel(), shape)
            if example.dtype.kind == "f":
                spread = np.abs(example[np.isfinite(example)]).mean() if np.isfinite(example).any() else 0
                fresh = self._random.standard_normal(shape, np.float32) * np.float32(spread or 1)
                values = np.where(self._random.random(shape, np.float32) < 0.5, values, fresh)
            tensors.append(values)
        return tensors

    def _varied(self, weight: Any) -> Any:
        """Equal weights would hide which one an element takes, and zeros that it takes any."""
        if weight.dtype.kind != "f" or np.unique(weight[weight != 0]).size == weight.size:
            return weight
        varied = np.where(weight == 0, 0.5, weight) * self._random.uniform(0.5, 1.5, weight.shape)
        return np.asarray(varied, np.float32)


def _which_are_batched(shapes: list[tuple[int, ...]], inputs: int) -> list[list[bool]]:
    """Guesses, likeliest first. A further input may be a weight, whose first size is the batch's by chance."""
    first = shapes[0]
    may = [index < inputs and shape[:1] == first[:1] for index, shape in enumerate(shapes)]
    like_weights = [shape != first and (len(shape) == 1 or (first[0] == 1 and 1 in shape[1:])) for shape in shapes]
    likely = [possible and not weight for possible, weight in zip(may, like_weights, strict=True)]
    guesses = map(tuple, (likely, may, [index == 0 for index in range(len(shapes))]))
    return list(map(list, dict.fromkeys(guesses)))


def _narrowed(x: Any) -> Any:
    return np.asarray(np.clip(x, -65504, 65504), np.float16) if x.dtype.kind == "f" else x
