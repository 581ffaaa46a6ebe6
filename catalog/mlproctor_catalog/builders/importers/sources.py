"""What a benchmark's Python files import, name and call. They are read, never run."""

import ast
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mlproctor_catalog.errors import TaskError

_DOWNLOADING_CALLS = frozenset(
    {"load_dataset", "urlopen", "urlretrieve", "requests.get", "hf_hub_download", "snapshot_download"}
    | {"from_pretrained", "PygNodePropPredDataset", "fetch_openml"}
)
_UNPICKLING_CALLS = frozenset(
    {"pickle.load", "pickle.loads", "joblib.load", "torch.load", "dill.load", "read_pickle"}
)


@dataclass
class Sources:
    """Some scripts, with the modules of their own that they import."""

    files: list[Path] = field(default_factory=list)
    foreign: set[str] = field(default_factory=set)
    """Top-level modules that are neither theirs nor Python's, but for those imported inside a function."""
    texts: set[str] = field(default_factory=set)
    calls: set[str] = field(default_factory=set)
    """Each by its last name, and by its whole dotted name."""
    switches: set[str] = field(default_factory=set)
    """The keyword arguments that are given as True."""

    @property
    def downloads(self) -> bool:
        programs = {text.split(" ")[0] for text in self.texts} & {"wget", "curl", "gdown"}
        return bool(programs or self.calls & _DOWNLOADING_CALLS or "download" in self.switches)

    @property
    def unpickles(self) -> bool:
        return bool(self.calls & _UNPICKLING_CALLS or "allow_pickle" in self.switches)

    @property
    def runs_text(self) -> bool:
        return bool(self.calls & {"builtins.exec", "builtins.eval"} or "pyext" in self.foreign)

    def names(self, file: str) -> bool:
        return any(file in text.split("/") for text in self.texts)


def read_sources(scripts: Iterable[Path], path: Sequence[Path] = ()) -> Sources:
    """`path` is where their modules are looked for, after the importing file's own folder."""
    found = Sources()
    pending = [script for script in scripts if script.is_file()]
    while pending:
        if (file := pending.pop(0)) in found.files:
            continue
        found.files.append(file)
        tree = parse(file)
        _note_uses(tree, found)
        at_top = set(_outside_functions(tree))
        for node in ast.walk(tree):
            if isinstance(node, ast.Import | ast.ImportFrom):
                level = getattr(node, "level", 0)
                folders = [file.parents[min(level, len(file.parents)) - 1]] if level else [*path, file.parent]
                for module in _modules(node):
                    own = [each for folder in folders for each in _files_of(module, folder)]
                    pending += own
                    top = module.partition(".")[0]
                    theirs = own or level or any((folder / top).is_dir() for folder in path)
                    if not theirs and node in at_top and top not in sys.stdlib_module_names:
                        found.foreign.add(top)
    return found


def parse(file: Path) -> ast.Module:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(file.read_bytes())
    except (SyntaxError, ValueError, RecursionError) as error:
        raise TaskError(f"{file} is not valid Python: {error}") from error


def _modules(node: ast.Import | ast.ImportFrom) -> list[str]:
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    return [".".join(filter(None, (node.module, alias.name))) for alias in node.names]


def _files_of(module: str, folder: Path) -> Iterator[Path]:
    for part in module.split("."):
        folder /= part
        yield from filter(Path.is_file, (folder.with_name(f"{part}.py"), folder / "__init__.py"))


def _outside_functions(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        # What a `try` imports is optional.
        if not isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef | ast.Try | ast.expr):
            yield child
            yield from _outside_functions(child)


def _note_uses(tree: ast.Module, found: Sources) -> None:
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            found.texts.add(node.value)
        elif isinstance(node, ast.keyword) and node.arg and getattr(node.value, "value", None) is True:
            found.switches.add(node.arg)
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
            found.calls |= {node.func.id, f"builtins.{node.func.id}"}
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            found.calls |= {node.func.attr, f"{getattr(node.func.value, 'id', '')}.{node.func.attr}"}
