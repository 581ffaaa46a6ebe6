import random

import proctor_judge as judge
from opponents import HABITS

ROUNDS = 200

player, total = judge.start(), 0
for number, habit in enumerate(HABITS):
    dice, history = random.Random(f"outguess {number}"), []
    for _ in range(ROUNDS):
        careless = len(history) < 3 or dice.random() < 0.2
        theirs = int(dice.random() * 5) if careless else habit(history, dice) % 5
        move = player.call("strategy.move", history)
        if type(move) is not int or not 0 <= move <= 4:
            judge.invalid("a move must be an int from 0 to 4")
        history.append((move, theirs))
        total += (0, 1, 1, -1, -1)[(move - theirs) % 5]
judge.score(total / (ROUNDS * len(HABITS)))
