"""What decoding needs from an nvinfer config: its geometry, its labels, and each class's limits."""

from __future__ import annotations

import codecs
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from camloom.errors import ArgumentError, one_line, quoted, suggest

_MAX_CLASS_ID = 65535
_ATTRS = "class-attrs-"
# A class's limits, with the values that leave everything in.
_FILTERS = {"topk": math.inf, "detected-min-w": 0, "detected-min-h": 0, "detected-max-w": 0, "detected-max-h": 0}
_FILTERS.update({"roi-top-offset": 0, "roi-bottom-offset": 0})


class ProbeFile:
    """`rules` are for `Suppressor`. `filters` has the values of _FILTERS in the same rows, or is None."""

    def __init__(
        self,
        path: Path,
        labels: str | Sequence[str] | None,
        remap: Mapping[str, str | None],
        score: float | None,
        iou: float | None,
    ) -> None:
        self._path, self._groups = path, _read_groups(path)
        self._check()
        self.unique_id, self.on_crops = int(self._number("gie-unique-id")), self._number("process-mode") == 2
        self.keeps_aspect = bool(self._number("maintain-aspect-ratio"))
        self.is_centred = bool(self._number("symmetric-padding"))
        self.clips = bool(self._number("crop-objects-to-roi-boundary"))
        sizes = self._numbers("infer-dims")
        self.input_size = (int(sizes[1]), int(sizes[2])) if len(sizes) == 3 else None
        if labels is None and (named := self._groups["property"].get("labelfile-path")):
            labels = str(path.resolve().parent / named)
        self.labels = _read_labels(Path(labels)) if isinstance(labels, (str, Path)) else list(labels or ())
        self._read_limits(remap, score, iou)

    def _check(self) -> None:
        if "property" not in self._groups:
            raise ArgumentError(f'"{self._path}" has no [property] group; give nvinfer\'s config, in its text form')
        kind = self._number("network-type") if "network-type" in self._groups["property"] else None
        wanted = {
            "output-tensor-meta=1": not self._number("output-tensor-meta"),
            "network-type=100": (self._number("is-classifier") if kind is None else kind) in (0, 3),
            "disable-output-host-copy=0": self._number("disable-output-host-copy"),
            "input-tensor-from-meta=0": self._number("input-tensor-from-meta"),
        }
        if keys := " and ".join(key for key, is_wrong in wanted.items() if is_wrong):
            raise ArgumentError(f'the probe cannot work with "{self._path}"; set {keys} under [property]')

    def _numbers(self, key: str, group: str = "property") -> list[float]:
        text = self._groups.get(group, {}).get(key, "")
        words = [word.strip().lower() for word in text.partition("#")[0].split(";") if word.strip()]
        try:
            numbers = [float({"true": "1", "false": "0"}.get(word, word)) for word in words]
        except ValueError:
            numbers = [math.nan]
        if not all(0 <= number < math.inf for number in numbers):
            raise ArgumentError(f'{key} in "{self._path}" is {quoted(text)}; use a number, 0 or more')
        return numbers

    def _number(self, key: str) -> float:
        return [*self._numbers(key), 0][0]

    def _stated(self, group: str) -> dict[str, float]:
        known = (*_FILTERS, "threshold", "pre-cluster-threshold", "post-cluster-threshold", "nms-iou-threshold")
        return {
            "pre-cluster-threshold" if key == "threshold" else key: number
            for key in self._groups.get(group, ())
            if key in known
            for number in self._numbers(key, group)[:1]
        }

    def _read_limits(self, remap: Mapping[str, str | None], score: float | None, iou: float | None) -> None:
        shared = {"pre-cluster-threshold": 0.25, "post-cluster-threshold": 0, "nms-iou-threshold": 0.45, **_FILTERS}
        shared.update(self._stated(f"{_ATTRS}all"))
        if score is not None:
            shared.update({"pre-cluster-threshold": score, "post-cluster-threshold": 0})
        if iou is not None:
            shared["nms-iou-threshold"] = iou
        groups = [name for name in self._groups if name.startswith(_ATTRS) and name != f"{_ATTRS}all"]
        own = {self._ids(name[len(_ATTRS) :], f"[{name}]", by_label=False)[0]: self._stated(name) for name in groups}
        dropped = [int(x) for x in self._numbers("filter-out-class-ids") if x <= _MAX_CLASS_ID]
        renamed = {class_id: new for old, new in remap.items() for class_id in self._ids(str(old), "remap")}
        count = int(min(self._number("num-detected-classes"), _MAX_CLASS_ID))
        count = count if count >= len(self.labels) else 0  # a smaller one is left over from a sample
        stated = [{**shared, **own.get(x, {})} for x in range(max(count - 1, *own, *dropped, *renamed, -1) + 2)]
        rules = [[max(x["pre-cluster-threshold"], x["post-cluster-threshold"]), x["nms-iou-threshold"]] for x in stated]
        self.rules = np.array([[*rule, -1] for rule in rules], np.float32)
        self.rules[[*dropped, *(class_id for class_id, new in renamed.items() if not new)], 0] = np.inf
        self.rules[count or len(rules) :, 0] = np.inf
        filters = np.array([[x[key] for key in _FILTERS] for x in stated])
        self.filters: Any = filters if (filters != list(_FILTERS.values())).any() else None
        self._rename(renamed)

    def _rename(self, renamed: dict[int, str | None]) -> None:
        """A class that is given another's label gets its id too."""
        self.labels += [""] * (max(renamed, default=-1) + 1 - len(self.labels))
        kept = {name: x for x, name in reversed(list(enumerate(self.labels))) if renamed.get(x, name) == name}
        for class_id, new in renamed.items():
            self.labels[class_id], self.rules[class_id, 2] = new or "", kept.get(new, -1) if new else -1

    def _ids(self, name: str, subject: str, by_label: bool = True) -> list[int]:
        if by_label and name in self.labels:
            return [class_id for class_id, label in enumerate(self.labels) if label == name]
        if re.fullmatch("#?[0-9]{1,5}", name) and int(name.lstrip("#")) <= _MAX_CLASS_ID:
            return [int(name.lstrip("#"))]
        advice = suggest(name, self.labels)[:200] if by_label and self.labels else "give a class id"
        raise ArgumentError(f"{subject} names the class {quoted(name)}, which the model lacks; {advice}")


def _read_text(path: Path) -> str:
    try:
        data = path.read_bytes()
        return data.decode("utf-16" if data[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig")
    except UnicodeError:
        raise ArgumentError(f'"{path}" is not UTF-8; save it in that encoding') from None
    except OSError as error:
        raise ArgumentError(f'"{path}" cannot be read: {one_line(error)}; check the path') from None


def _read_groups(path: Path) -> dict[str, dict[str, str]]:
    """As GLib reads a key file: a group may come twice, and a later line holds. configparser joins indented lines."""
    groups: dict[str, dict[str, str]] = {}
    keys: dict[str, str] = {}
    for line in map(str.strip, _read_text(path).splitlines()):
        if match := re.match(r"\[(.*?)\]", line):
            keys = groups.setdefault(match[1], {})
        elif "=" in line and not line.startswith("#"):
            key, _, value = line.partition("=")
            keys[key.strip()] = value.strip()
    return groups


def _read_labels(path: Path) -> list[str]:
    lines = _read_text(path).strip().splitlines()
    return [name.strip() for name in (lines[0].rstrip(";").split(";") if len(lines) == 1 else lines)]
