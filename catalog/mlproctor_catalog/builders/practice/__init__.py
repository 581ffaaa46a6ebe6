"""The practice suite: tasks that are built on the user's machine from data inside published packages."""

PRACTICE = (
    "The suite is for practice. Its labels and judges are public, and a model may have memorised them, "
    "so it is no hidden benchmark."
)
