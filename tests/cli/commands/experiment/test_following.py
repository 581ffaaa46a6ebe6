import pytest

from mlproctor.results import ModelUsage, Result
from mlproctor_cli.commands.experiment import following


@pytest.mark.parametrize(
    ("usages", "spending"),
    [
        ([(0, 0.0)], ""),
        ([(0, None)], ""),
        ([(30, 0.0031), (0, 0.0)], ", $0.0031 so far"),
        ([(30, 0.00002)], ", under $0.0001 so far"),
        ([(30, 0.0)], ", 30 tokens so far"),
        ([(30, 1.5), (40, None)], ", $1.50 and 40 tokens so far"),
    ],
)
def test_progress_names_spending_only_once_there_is_some(usages, spending):
    results = [
        Result.model_construct(
            model_usage=ModelUsage(calls=1, input_tokens=tokens, output_tokens=0, cost=cost)
        )
        for tokens, cost in usages
    ]
    assert following._summary([], results) == f"0 of 0 done{spending}"
