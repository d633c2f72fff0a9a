"""Following the batch from the inputs to the outputs, and going back when a guess turns out wrong."""

import itertools
from collections.abc import Iterator

from camloom.graph.dynamic.layout import Layout, Layouts
from camloom.graph.dynamic.rules import apply_rule
from camloom.graph.dynamic.step import BatchRefusal, Step
from camloom.graph.dynamic.trace import Trace
from camloom.graph.signature import TensorSpec
from camloom.graph.walk import reads_of

# Attention needs three guesses changed at once: query, key and value.
_MOST_CHANGES = 3
_NEAREST_GUESSES = 6
_MOST_RETRIES = 128


def follow(trace: Trace) -> tuple[list[Step], Layouts]:
    """Every node rewritten, and the layout of every tensor that holds the batch. Raises Refusal."""
    return _Search(trace).run()


def input_options(trace: Trace, spec: TensorSpec) -> list[Layout | None]:
    """Where an input may hold the batch, likeliest first. None stands for one value that all samples share."""
    shape = trace.shapes[spec.name]
    if shape == trace.shapes[trace.main_input] and (spec.name == trace.main_input or len(shape) > 2):
        return [Layout(0)]
    places = [Layout(axis) for axis, size in enumerate(shape) if size == trace.batch]
    return [*places, None] if Layout(0) in places else [None, *places]


class _Search:
    """Guesses are numbered by position: the nodes from 0, and the inputs below 0."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        specs = trace.samples.specs
        self.inputs = {index - len(specs): spec for index, spec in enumerate(specs)}
        self.option_counts = {position: len(input_options(trace, spec)) for position, spec in self.inputs.items()}
        self.choices: dict[int, int] = {}
        self.steps: list[Step] = []
        self.layouts: Layouts = {}

    def run(self) -> tuple[list[Step], Layouts]:
        start = min(self.inputs)
        dodged = None
        while refusal := self._advance(start, len(self.trace.nodes)):
            position = len(self.steps)
            guesses = self._guesses_behind(position)
            changed = self._revise(guesses, position)
            if not changed:
                # A node that seems to mix samples may only have been given a wrong guess.
                refusal.mixes &= all(guess < 0 for guess in guesses)
                raise dodged if dodged and not refusal.mixes else refusal
            if refusal.mixes and min(changed) < 0:
                # Calling an input shared gets past any node. If that leads nowhere, this node was the fault.
                dodged = dodged or refusal
            start = position + 1
        return self.steps, self.layouts

    def _advance(self, start: int, stop: int) -> BatchRefusal | None:
        """Rewrites the positions from start up to stop afresh, or as far as the node that refuses."""
        for position in range(start, 0):
            spec = self.inputs[position]
            self.layouts.pop(spec.name, None)
            if layout := input_options(self.trace, spec)[self.choices.get(position, 0)]:
                self.layouts[spec.name] = layout
        del self.steps[max(start, 0) :]
        for position in range(len(self.steps), stop):
            step = Step(self.trace.nodes[position], self.trace, self.layouts, self.choices.get(position, 0))
            for name in step.original.output:
                self.layouts.pop(name, None)
            try:
                self.layouts.update(apply_rule(step))
            except BatchRefusal as refusal:
                return refusal
            self.option_counts[position] = step.option_count
            self.steps.append(step)
        return None

    def _guesses_behind(self, position: int) -> list[int]:
        wanted = set(reads_of(self.trace.nodes[position]))
        nodes = []
        for earlier in reversed(range(position)):
            if wanted.intersection(self.trace.nodes[earlier].output):
                wanted.update(reads_of(self.trace.nodes[earlier]))
                nodes += [earlier] if self.option_counts[earlier] > 1 else []
        inputs = [each for each, spec in self.inputs.items() if spec.name in wanted and self.option_counts[each] > 1]
        return nodes[:_NEAREST_GUESSES] + inputs

    def _revise(self, guesses: list[int], position: int) -> dict[int, int]:
        """Looks for other choices that get past the node at this position, and returns the changes."""
        kept = self.choices
        stale = position
        for changes in list(itertools.islice(self._alternatives(guesses), _MOST_RETRIES)):
            self.choices = kept | changes
            if self._advance(min(stale, *changes), position + 1) is None:
                return changes
            stale = min(changes)
        return {}

    def _alternatives(self, guesses: list[int]) -> Iterator[dict[int, int]]:
        others = {
            guess: [option for option in range(self.option_counts[guess]) if option != self.choices.get(guess, 0)]
            for guess in guesses
        }
        for count in range(1, _MOST_CHANGES + 1):
            for chosen in itertools.combinations(guesses, count):
                for options in itertools.product(*(others[guess] for guess in chosen)):
                    yield dict(zip(chosen, options, strict=True))
