"""Finds the groups, without importing them: every file in this folder that defines cases()."""

import ast
import importlib.util
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Group:
    #: Those of the modules in the file's NEEDS that are not installed.
    missing: list[str]
    #: The file's EXTENDED: it is too slow for the quick tests, even with --brief.
    extended: bool


def read(path: Path) -> Group | None:
    body = ast.parse(path.read_text()).body
    if not any(isinstance(node, ast.FunctionDef) and node.name == "cases" for node in body):
        return None
    settings = {
        name: ast.literal_eval(node.value)
        for node in body
        if isinstance(node, ast.Assign)
        and (name := ast.unparse(node.targets[0])) in ("NEEDS", "EXTENDED")
    }
    missing = [name for name in settings.get("NEEDS", []) if not importlib.util.find_spec(name)]
    return Group(missing, settings.get("EXTENDED", False))


GROUPS = {
    path.stem: group for path in sorted(Path(__file__).parent.glob("*.py")) if (group := read(path))
}
