"""Plays strategy.py against practice opponents. Add your own to a copy of this file."""

import random

from strategy import move

OPPONENTS = {
    "likes 3": lambda history: 3,
    "counts down": lambda history: -len(history) % 5,
    "copies you": lambda history: history[-1][0] if history else 0,
}

for name, habit in OPPONENTS.items():
    dice, history = random.Random(0), []
    for _ in range(200):
        theirs = dice.randrange(5) if dice.random() < 0.2 else habit(history)
        history.append((move(list(history)), theirs))
    payoff = sum((0, 1, 1, -1, -1)[(yours - theirs) % 5] for yours, theirs in history) / len(history)
    print(f"{name}: {payoff:+.3f}")
