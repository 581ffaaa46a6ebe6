"""A workspace's manifest in memory, changed by the same rule as the controller's `manifests.apply`."""

from collections import defaultdict

from mlproctor._errors import Error
from mlproctor.operations import EntryType
from mlproctor_controller.schemas import paths
from mlproctor_controller.schemas.worker import DIRECTORY, Changes, FileEntry


class Unreplayable(Error):
    """The record is damaged, or is not of a run that could have happened."""


class Workspace:
    def __init__(self) -> None:
        self.entries: dict[str, FileEntry] = {}
        self._children: dict[str, set[str]] = defaultdict(set)

    def sha256(self, path: str) -> str | None:
        entry = self.entries.get(path)
        return entry.sha256 if entry else None

    def apply(self, changes: Changes) -> set[str]:
        """Gives the paths that changed. Nothing ever lies below a symlink, so staging cannot be led outside."""
        folders = {folder: DIRECTORY for path in changes.put for folder in paths.ancestors(path)}
        for folder in folders:
            if (entry := changes.put.get(folder, DIRECTORY)).type is not EntryType.DIRECTORY:
                raise Unreplayable(f"the record puts files below {folder[:200]!r}, which is a {entry.type}")
        put = folders | changes.put
        changed: set[str] = set()
        for path, entry in sorted(put.items()):
            if self.entries.get(path) != entry:
                self._remove(path, changed)
                changed.add(path)
        for path in changed.intersection(put):
            self.entries[path] = put[path]
            self._children[paths.parent(path)].add(path)
        for path in sorted(changes.deleted, reverse=True):
            if path not in put and not self._children.get(path):
                self._remove(path, changed)
        return changed

    def _remove(self, path: str, changed: set[str]) -> None:
        if self.entries.pop(path, None):
            changed.add(path)
            self._children[paths.parent(path)].discard(path)
            for child in self._children.pop(path, ()):
                self._remove(child, changed)
