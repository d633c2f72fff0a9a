"""What keeps the source easy to find one's way in."""

import ast
from collections import Counter
from pathlib import Path

import camloom

ROOT = Path(camloom.__file__).parent


def test_no_folder_is_crowded():
    sources = [path for path in ROOT.rglob("*") if path.suffix in (".py", ".cu", ".cuh", ".cpp", ".h", ".js")]
    assert {str(folder): count for folder, count in Counter(x.parent for x in sources).items() if count > 14} == {}


def test_no_class_name_is_used_twice():
    trees = [ast.parse(path.read_text()) for path in ROOT.rglob("*.py")]
    names = Counter(node.name for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []
