def move(history):
    """Beat what the opponent played last."""
    if not history:
        return 0
    return (history[-1][1] + 1) % 5
