"""What an import says that a task lacks."""


def needs(outcome):
    return [lack.need for lack in outcome.missing]


def told(outcome):
    return " ".join(f"{lack.what}; {lack.remedy}" for lack in outcome.missing)
