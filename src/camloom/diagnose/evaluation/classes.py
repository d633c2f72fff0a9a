"""Which of the model's labels a class of the ground truth stands for."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from camloom.errors import ArgumentError, quoted
from camloom.heads.labels import Labels

log = logging.getLogger("camloom")
ANY = "object"  # the label of every detection, where the truth has no classes and the model knows no persons
# MOTChallenge's, Pascal VOC's and Darknet's names for COCO's classes.
_SYNONYMS = {
    "pedestrian": "person",
    "motorbike": "motorcycle",
    "aeroplane": "airplane",
    "sofa": "couch",
    "tvmonitor": "tv",
}


def _plain(name: str) -> str:
    plain = re.sub(r"[\s_-]", "", unicodedata.normalize("NFC", name)).casefold()
    return _SYNONYMS.get(plain, plain)


class ClassMatcher:
    """`remap` changes the truth's classes as it does the model's. A truth with no classes stands for `chosen`."""

    def __init__(self, labels: Labels, remap: Mapping[str, str | None], chosen: Sequence[str]) -> None:
        self._labels, self._remap = labels, {_plain(old): new for old, new in remap.items()}
        self._kept = [name for class_id, name in labels.items() if class_id not in labels.dropped]
        self._by_plain = {_plain(name): name for name in self._kept}
        self._chosen = [labels[x] for name in chosen for x in labels.ids_of(name, None, "--truth-class")]
        self._found: dict[str, str | None] = {}
        self._lacking: Counter[str] = Counter()
        self._unnamed: str | None = None

    def _match(self, name: str) -> str | None:
        if name not in self._found:
            new = self._remap.get(_plain(name), name) or ""
            is_exact = new in self._kept or (new.isdecimal() and not self._labels)
            self._found[name] = new if is_exact else self._by_plain.get(_plain(new))
        return self._found[name]

    def by_name(self, name: str) -> str | None:
        """The label for one true object, or None if it is left out."""
        label = self._match(name)
        if not label and self._remap.get(_plain(name), name):
            self._lacking[name] += 1
        return label

    def by_number(self, place: str, number: float, names: Sequence[str], first: int = 0) -> str | None:
        """The number counts in `names` from `first`. Without names, it is the model's class id."""
        index, count = int(number) - first, len(names) or max(self._labels, default=1 << 31) + 1
        if number != int(number) or not 0 <= index < count:
            whose = "its class names go" if names else "the model's classes go"
            advice = "correct one of them" if names else "name the truth's classes in a classes.txt beside the labels"
            raise ArgumentError(
                f"{place} has the class {number:g}, but {whose} from {first} to {count - 1 + first}; {advice}"
            )
        if names:
            return self.by_name(names[index])
        return None if index in self._labels.dropped else self._labels[index]

    def among(self, names: Iterable[str]) -> set[str]:
        return set(filter(None, map(self._match, names)))

    def for_unnamed(self) -> str:
        """The label for a truth with no classes. From now on, `of_detection` gives it for the labels that count."""
        self._chosen = self._chosen or [name for name in self._kept if _plain(name) == "person"]
        self._unnamed = "+".join(dict.fromkeys(self._chosen)) or ANY
        log.info(
            "the truth names no classes, so it is compared with every %s; --truth-class changes that", self._unnamed
        )
        return self._unnamed

    def of_detection(self, label: str) -> str:
        return self._unnamed if self._unnamed and (label in self._chosen or not self._chosen) else label

    def check(self, has_objects: bool) -> None:
        """Say what has been left out, once the truth is read."""
        if self._chosen and not self._unnamed:
            raise ArgumentError("--truth-class is for MOT labels with no class names; for these, use --remap OLD=NEW")
        lacking = ", ".join(quoted(name) for name, _ in self._lacking.most_common(5)) + ", ..." * (
            len(self._lacking) > 5
        )
        advice = "match them with --remap OLD=NEW" if self._labels else "name the model's classes with --labels"
        if lacking and not has_objects:
            raise ArgumentError(f"the model has none of the truth's classes ({lacking}); {advice}")
        if not has_objects:
            raise ArgumentError("the truth has no object to find in this source; check that they belong together")
        if lacking:
            count = self._lacking.total()
            log.warning(
                "%d true objects are left out, as the model lacks their classes (%s); %s", count, lacking, advice
            )
