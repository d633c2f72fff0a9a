"""Write the tables of settings in docs/configuration.md from their declaration. With --check, only compare."""

import sys
from pathlib import Path

from camloom.settings import CAMERA, CROP, INHERITED, SETTINGS, Setting

PAGE = Path(__file__).parents[1] / "docs" / "configuration.md"
BEGIN, END = "<!-- Written by scripts/write_settings_table.py -->\n", "<!-- End of the written part -->\n"
OWNERS = {CAMERA: "camera", CROP: "crop model", INHERITED: "crop model (inherited)"}


def default_of(setting: Setting) -> str:
    if setting.default in (None, ()):
        return setting.unset
    if isinstance(setting.default, str):
        return f"`{setting.default}`"
    return str(setting.default).lower().removesuffix(".0")


def tables() -> str:
    groups: dict[str, str] = {}
    for key, each in SETTINGS.items():
        owners = ", ".join(word for scope, word in OWNERS.items() if scope in each.scopes)
        row = f"| `{key}` | {default_of(each)} | {each.meaning} | {each.kind.allowed} | {owners} |\n"
        groups[each.group] = groups.get(each.group, "") + row
    header = "| Key | Default | Meaning | Values | Also for a |\n|---|---|---|---|---|\n"
    return "".join(f"\n### {group}\n\n{header}{rows}" for group, rows in groups.items()) + "\n"


if __name__ == "__main__":
    old = PAGE.read_text()
    new = old[: old.index(BEGIN)] + BEGIN + tables() + old[old.index(END) :]
    if "--check" not in sys.argv:
        PAGE.write_text(new)
    elif new != old:
        sys.exit(f"{PAGE} is out of date; run python {__file__}")
