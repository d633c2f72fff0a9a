"""What became of the keys that are not simply honoured."""

import logging
from pathlib import Path

log = logging.getLogger("camloom")
_MAX_WARNINGS, _MAX_LISTED = 20, 600


class KeyReport:
    def __init__(self) -> None:
        self.warnings: dict[str, None] = {}  # in order, and each once
        self.irrelevant: dict[Path, dict[str, dict[str, None]]] = {}  # each file's reasons, with their keys

    def ignore(self, file: Path, key: str, reason: str) -> None:
        self.irrelevant.setdefault(file, {}).setdefault(reason, {})[key] = None

    def log(self, with_reasons: bool = False) -> None:
        for file, reasons in self.irrelevant.items():
            if with_reasons:
                for reason, keys in reasons.items():
                    log.info('irrelevant in "%s": %s (%s)', file.name, _listed(keys), reason)
            else:
                every = {key: None for keys in reasons.values() for key in keys}
                log.info('irrelevant in "%s": %s; import-deepstream says why', file.name, _listed(every))
        for warning in list(self.warnings)[:_MAX_WARNINGS]:
            log.warning("%s", warning)
        if len(self.warnings) > _MAX_WARNINGS:
            log.warning("%d more of the kind are not shown", len(self.warnings) - _MAX_WARNINGS)

    def lines(self) -> list[str]:
        lines = ["What differs from DeepStream:", *(f"  {x}" for x in self.warnings)] if self.warnings else []
        for file, reasons in self.irrelevant.items():
            lines += [f"Irrelevant in {file.name}:", *(f"  {', '.join(keys)}: {why}" for why, keys in reasons.items())]
        return lines


def _listed(keys: dict[str, None]) -> str:
    text = ", ".join(keys)
    return text if len(text) <= _MAX_LISTED else f"{text[:_MAX_LISTED]}..."
