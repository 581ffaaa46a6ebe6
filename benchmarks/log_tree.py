"""A log's whole tree at once, which is far quicker than appending each entry."""

from collections.abc import Iterable, Iterator

from mlproctor_controller.log import entries as log_entries
from mlproctor_scoring.audit import merkle


def nodes_of(entries: Iterable[bytes]) -> Iterator[tuple[int, bytes]]:
    """The id and the hash of each node that appending them would store."""
    level, hashes = 0, list(map(merkle.leaf_hash, entries))
    while hashes:
        yield from ((log_entries.node_id(level, index), digest) for index, digest in enumerate(hashes))
        level, hashes = level + 1, list(map(merkle.node_hash, hashes[::2], hashes[1::2]))
