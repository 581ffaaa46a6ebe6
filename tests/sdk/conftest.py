import pytest


@pytest.fixture(params=["openai", "anthropic"])
def api(request):
    return request.param
