"""How a request is changed: a generated one towards real things, and a granted one by a generated part."""

import copy

ALIASES = {
    "before": "run",
    "control": "experiment",
    "champion": "kit",
    "challenger": "kit",
    "tasks": "task",
    "reward": "task",
    "final": "task",
    "node": "worker",
    "paths": "path",
    "sha256s": "sha256",
    "artifact_sha256": "sha256",
    "snapshot_sha256": "sha256",
    "replaces": "sha256",
    "pools": "pool",
}
TOO_GREAT = [2**31, 2**63, 10**30, -(2**63) - 1]
EDGES = {
    str: ["", " ", "\x00", "\ud800", "é\n\U0001f600", "../a", "a" * 5000, "1e999", "NaN", "-1"],
    int: [0, -1, 1, 0.5, 1e308, 5e-324, *TOO_GREAT],
    None: [None, True, 0, "a", [], {}, [None], {"\x00": "\ud800"}],
}


def realised(value, ids, chance, name=None):
    """With most of its ids replaced by real ones, and a few numbers by ones that no column holds."""
    if isinstance(value, dict):
        return {key: realised(each, ids, chance, key) for key, each in value.items()}
    if isinstance(value, list):
        return [realised(each, ids, chance, name) for each in value]
    if name == "wait" and isinstance(value, int | float | str) and value:  # or a case may take 20 s
        return 0.01
    if isinstance(value, int | float) and chance.random() < 0.1:
        return chance.choice(TOO_GREAT)
    known = ids.get(ALIASES.get(name, name))
    return chance.choice(known) if known and chance.random() < 0.85 else value


def grafted(granted, generated, chance):
    """With one part, at any depth, taken from the generated value, or set to an edge value, or left out."""
    if isinstance(granted, list) and granted:
        donors = generated if isinstance(generated, list) else []
        parts = grafted(dict(enumerate(granted)), dict(enumerate(donors)), chance)
        return list(parts.values())
    if not isinstance(granted, dict):
        kind = int if isinstance(granted, float) else type(granted)
        return copy.deepcopy(chance.choice(EDGES.get(kind if chance.random() < 0.8 else None, EDGES[None])))
    donors = generated if isinstance(generated, dict) else {}
    if not (keys := [key for key in granted | donors if key != "op"]):
        return granted
    key = chance.choice(keys)
    is_nested = isinstance(granted.get(key), dict | list)
    if key not in granted or (key in donors and chance.random() < (0.2 if is_nested else 0.6)):
        return granted | {key: donors[key]}
    if chance.random() < 0.1:
        return {each: value for each, value in granted.items() if each != key}
    return granted | {key: grafted(granted[key], donors.get(key), chance)}
