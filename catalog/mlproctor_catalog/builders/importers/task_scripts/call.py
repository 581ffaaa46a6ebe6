"""Calls a grader that is a function, and prints its result as the graders that are programs do."""

import importlib
import json
import os
import sys
from pathlib import Path


def mlagentbench(submission: str) -> float:
    return float(importlib.import_module("eval").get_score(os.path.dirname(submission)))


def mlebench(submission: str, target: str, answers: str) -> float:
    module, _, name = target.partition(":")
    readers = importlib.import_module("mlebench.utils")
    grade = getattr(importlib.import_module(module), name)
    return round(float(grade(readers.read_csv(submission), readers.load_answers(Path(answers)))), 5)


if __name__ == "__main__":
    sys.path[0] = os.getcwd()
    print("\n" + json.dumps({"score": globals()[sys.argv[1]](*sys.argv[2:])}))
