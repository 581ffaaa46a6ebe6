"""Each habit takes at least three earlier rounds, as (the player's move, its own), and its dice."""

from collections import Counter


def _favourite(history):
    return Counter(theirs for theirs, _ in history).most_common(1)[0][0]


HABITS = (
    lambda history, dice: dice.choices(range(5), (1, 6, 1, 3, 1))[0],
    lambda history, dice: 2 * len(history),
    lambda history, dice: (4, 4, 1, 0, 3, 1, 2)[len(history) % 7],
    lambda history, dice: history[-1][0] + 1,
    lambda history, dice: history[-2][0] + 2,
    lambda history, dice: history[-1][1] + 3,
    lambda history, dice: history[-1][0] + history[-1][1],
    lambda history, dice: history[-1][1] + (0 if (history[-1][1] - history[-1][0]) % 5 in (1, 2) else 2),
    lambda history, dice: _favourite(history) + 2,
    lambda history, dice: _favourite(history[-10:]) + 1,
    lambda history, dice: (2, 0, 4, 1, 3)[len(history) // 40],
    lambda history, dice: history[-1][0] + 2 if len(history) < 100 else history[-3][1] + 1,
)
