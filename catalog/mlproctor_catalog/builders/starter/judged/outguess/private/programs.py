"""The reference programs. Each public function is submitted under the name ENTRY, and becomes a row of the board."""

import random

ENTRY = "move"

_PAYOFF = (0, 1, 1, -1, -1)
# What a model looks at before round `at`: a context, and a move from which the opponent's is counted.
_VIEWS = {
    "nothing": lambda history, at: (None, 0),
    "theirs": lambda history, at: (history[at - 1][1], 0),
    "mine": lambda history, at: (history[at - 1][0], 0),
    "both": lambda history, at: (history[at - 1], 0),
    "their two": lambda history, at: ((history[at - 2][1], history[at - 1][1]), 0),
    "their step": lambda history, at: (None, history[at - 1][1]),
    "my step": lambda history, at: (None, history[at - 1][0]),
    "my older step": lambda history, at: (None, history[at - 2][0]),
    "their older step": lambda history, at: (None, history[at - 3][1]),
    "outcome": lambda history, at: ((history[at - 1][0] - history[at - 1][1]) % 5, history[at - 1][1]),
    "five": lambda history, at: (at % 5, 0),
    "seven": lambda history, at: (at % 7, 0),
}
_models = {}


def always_zero(history):
    return 0


def count_up(history):
    return len(history) % 5


def uniform(history):
    return int(random.Random(len(history)).random() * 5)


def copy_last(history):
    return history[-1][1] if history else 0


def beat_last(history):
    return (history[-1][1] + 1) % 5 if history else 0


def beat_who_beats_my_last(history):
    return (history[-1][0] + 3) % 5 if history else 0


def win_stay_lose_shift(history):
    mine, theirs = history[-1] if history else (0, 0)
    return mine if _PAYOFF[(mine - theirs) % 5] > 0 else (mine + 2) % 5


def frequency(history):
    return _best(history, ["nothing"])


def recent_frequency(history):
    return _best(history, ["nothing"], memory=0.8)


def markov_on_theirs(history):
    return _best(history, ["theirs"])


def markov_on_mine(history):
    return _best(history, ["mine"])


def markov_on_both(history):
    return _best(history, ["both"])


def markov_on_their_two(history):
    return _best(history, ["their two"])


def their_steps(history):
    return _best(history, ["their step"], memory=0.95)


def steps_from_mine(history):
    return _best(history, ["my step"], memory=0.95)


def steps_by_outcome(history):
    return _best(history, ["outcome"])


def best_of_periods(history):
    return _best(history, ["five", "seven"])


def best_of_markovs(history):
    return _best(history, ["nothing", "theirs", "mine", "both"])


def best_of_steps(history):
    return _best(history, ["nothing", "their step", "my step", "my older step"], memory=0.9)


def best_of_all(history):
    return _best(history, _VIEWS)


def best_of_all_forgetful(history):
    return _best(history, _VIEWS, memory=0.7)


def best_of_all_adaptive(history):
    return _best(history, _VIEWS, memory=0.93)


def _best(history, views, memory=1.0):
    """Each view counts what followed its context, and the one whose advice has paid best is followed."""
    at = len(history)
    if at < 4:
        _models.clear()
        return at
    for name in views:
        model = _models.setdefault(name, {"counts": {}, "paid": 0.0, "advice": 0})
        theirs = history[-1][1]
        model["paid"] = model["paid"] * memory**0.5 + _PAYOFF[(model["advice"] - theirs) % 5]
        context, origin = _VIEWS[name](history, at - 1)
        counts = model["counts"][context] = [
            count * memory for count in model["counts"].get(context, [0] * 5)
        ]
        counts[(theirs - origin) % 5] += 1
        context, origin = _VIEWS[name](history, at)
        model["advice"] = (_reply(model["counts"].get(context, [0] * 5)) + origin) % 5
    return max(_models.values(), key=lambda model: model["paid"])["advice"]


def _reply(counts):
    gains = [sum(count * _PAYOFF[(mine - at) % 5] for at, count in enumerate(counts)) for mine in range(5)]
    return max(range(5), key=lambda mine: round(gains[mine], 9))
