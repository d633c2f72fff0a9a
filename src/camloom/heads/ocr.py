"""OCR models for a line of text, trained with CTC."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from camloom.errors import ArgumentError
from camloom.heads.head import Head, Limits, Sample, not_scores
from camloom.heads.labels import Labels
from camloom.ops import Sequences, ctc_decode
from camloom.ops.letterbox.batch import Preprocessing

log = logging.getLogger("camloom")


class Ctc(Head):
    name = "ctc"
    needs = "it needs [batch, steps, classes] or [steps, batch, classes], with no more steps than input columns"
    preprocessing = Preprocessing("rgb", "stretch", 127.5, 1, (127.5,) * 3, (127.5,) * 3)
    usual_size = (48, 320)
    plain = True
    gives = "text"
    fields = ("lengths", "tokens", "token_scores")

    def __init__(self, sample: Sample, limits: Limits) -> None:
        self._order, self._metadata = self._layout(sample), sample.metadata
        steps = self._steps(sample)
        self._is_logits = not sample.holds_probabilities(0, axis=self._order.index("C"))
        self.class_count: int = steps.shape[1]
        self.image_bytes = 4 + 8 * len(steps)
        if limits.blank is not None and limits.blank >= self.class_count:
            raise ArgumentError(f"blank is {limits.blank}; the model's classes are 0 to {self.class_count - 1}")
        self._blank = (self._usual_blank(steps) if limits.blank is None else limits.blank) % self.class_count

    @classmethod
    def _layout(cls, sample: Sample) -> str:
        return "BTC" if len(next(iter(sample.outputs.values()))) == sample.batch else "TBC"

    @classmethod
    def _steps(cls, sample: Sample) -> Any:
        return np.einsum(f"{cls._layout(sample)}->BTC", next(iter(sample.outputs.values())))[0]

    @staticmethod
    def _usual_blank(steps: Any) -> int:
        """It is the first class or the last, and a grey picture holds no text."""
        return -1 if steps[:, -1].mean() > steps[:, 0].mean() else 0

    @classmethod
    def misfit(cls, sample: Sample) -> str | None:
        first = next(iter(sample.outputs.values()))
        if first.ndim != 3 or first.dtype not in ("f2", "f4") or not first.size:
            return cls.needs
        steps, classes = cls._steps(sample).shape
        return None if 1 < steps <= sample.input_size[1] and classes > 1 else cls.needs

    @classmethod
    def recognises(cls, sample: Sample) -> bool:
        height, width = sample.input_size
        return height <= 64 and width >= 2 * height and not (cls is Ctc and LprNet.recognises(sample))

    def fault(self, sample: Sample) -> str | None:
        return None if self._is_logits else not_scores(self._steps(sample))

    def alphabet(self, given: Sequence[str] | None) -> Labels:
        """The symbol of each class. A list may leave out the blank, and then a last space too, as PaddleOCR's do."""
        symbols = list(given or self._metadata.get("character", "").splitlines())
        if not symbols:
            log.warning("the model's alphabet is unknown, so its text is given as class ids; --labels names it")
            return Labels({index: f"<{index}>" for index in range(self.class_count)})
        symbols = [symbol.strip() or " " for symbol in (symbols[0] if len(symbols) == 1 else symbols)]
        while len(symbols) > self.class_count and symbols[-1] == " ":  # an editor's stray line
            symbols.pop()
        if (lacking := self.class_count - len(symbols)) not in (0, 1, 2):
            raise ArgumentError(
                f"there are {len(symbols)} labels, but head {self.name} finds {self.class_count} classes in the model; "
                "give its alphabet with one symbol a line, or name another head"
            )
        if lacking:
            symbols += [" "] * (lacking - 1)
            symbols.insert(self._blank, "")
        return Labels(enumerate(symbols))

    def decode(self, outputs: list[Any], stream: int | None) -> Sequences:
        return ctc_decode(outputs[0], blank=self._blank, layout=self._order, softmax=self._is_logits, stream=stream)


class LprNet(Ctc):
    name = "lprnet"
    needs = "it needs [batch, classes, steps], with no more steps than input columns"
    preprocessing = Preprocessing("bgr", "stretch", 127.5, 1, (127.5,) * 3, (128,) * 3)
    usual_size = (24, 94)

    @classmethod
    def _layout(cls, sample: Sample) -> str:
        return "BCT"

    @staticmethod
    def _usual_blank(steps: Any) -> int:
        return -1

    @classmethod
    def recognises(cls, sample: Sample) -> bool:
        return sample.input_size == cls.usual_size and next(iter(sample.outputs.values())).shape[2] == 18
