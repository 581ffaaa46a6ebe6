import os


def export(monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


def inherited(*also_without):
    """This process's variables, without those that start with PROCTOR_ or with one of these."""
    return {
        name: value for name, value in os.environ.items() if not name.startswith(("PROCTOR_", *also_without))
    }
