"""The project's own files that a module imports, directly or not, found by reading the code."""

import ast
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def file_of(module):
    base = ROOT / "src" if module.partition(".")[0] == "glyphline" else ROOT
    path = base.joinpath(*module.split("."))
    return next((p for p in (path / "__init__.py", path.with_suffix(".py")) if p.is_file()), None)


def imported_files(module):
    """Paths from the project's root. Imports inside functions count; those for typing do not."""
    found, waiting = {}, [module]
    while waiting:
        name = waiting.pop()
        if name and name not in found and (path := file_of(name)):
            found[name] = path
            package = name if path.name == "__init__.py" else name.rpartition(".")[0]
            waiting += [name.rpartition(".")[0], *_names(ast.parse(path.read_bytes()), package)]
    return {path.relative_to(ROOT).as_posix() for path in found.values()}


def _names(node, package):
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        origin = ".".join(filter(None, [package if node.level else "", node.module]))
        yield origin
        yield from (f"{origin}.{alias.name}" for alias in node.names)
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from _names(child, package)
