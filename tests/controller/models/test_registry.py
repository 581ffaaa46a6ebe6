import json

import pytest
from genai_prices import extract_usage

from mlproctor._admin.hosting import ModelLimits
from mlproctor_controller.errors import Refusal
from mlproctor_controller.models import published, registry
from mlproctor_controller.storage.tables import Role
from tests.support.metering import Metered, add_model

pytestmark = pytest.mark.parametrize("database", ["sqlite"])
UNPRICED = {"input_price": None, "output_price": None}


def test_a_model_that_could_leak_a_secret_is_refused_without_repeating_it(rules):
    for fields, cause in [
        ({"key_env": "sk-hunter2"}, "the name of a variable"),
        ({"key_env": "PROCTOR_LOG_SECRET"}, "own secrets"),
        ({"key_env": "aws_secret_access_key"}, "own secrets"),
        ({"key_env": "KAGGLE_KEY"}, "own secrets"),
        ({"url": "https://me:hunter2@models.invalid/v1"}, "no user, password"),
        ({"url": "https://models.invalid/v1?key=hunter2"}, "no user, password"),
        ({"url": "models.invalid/hunter2"}, "http or https"),
        ({"url": "http://models.invalid:hunter2"}, "http or https"),
        ({"name": "a model"}, "is not a valid name for a model"),
        ({"output_price": None}, "both --input-price and --output-price"),
        ({"api": "anthropic", "token_ids": True}, "needs --api openai"),
    ]:
        with pytest.raises(Refusal, match=cause) as refused:
            add_model(rules, **fields)
        assert "hunter2" not in str(refused.value)
    assert rules.do(registry.listing) == []


def test_a_team_needs_a_grant(rules):
    add_model(rules, teams=["ours"])
    assert rules.do(registry.find, rules.caller(Role.TEAM, "ours"), "big").upstream == "big"
    for caller in (rules.caller(Role.TEAM, "theirs"), rules.caller(Role.AUDITOR, "ours")):
        with pytest.raises(Refusal, match="no model 'big' that this token can use"):
            rules.do(registry.find, caller, "big")


def test_changes_are_logged_and_a_run_keeps_the_model_that_it_began_with(rules):
    assert [add_model(rules).changed for _ in range(2)] == [True, False]
    metered = Metered(rules)
    assert add_model(rules, url="http://other.invalid", input_price=1).replaced
    rules.do(registry.remove, rules.operator, "big")
    metered.call()
    assert (metered.usage().cost, metered.usage().endpoint) == (0.2, "models.invalid")
    assert rules.do(registry.listing) == []
    actions = [each["action"] for each in rules.entries() if "model" in each.get("action", "")]
    assert actions == ["add_model", "add_model", "remove_model"]


def test_the_published_prices_give_the_cost_that_their_own_library_does(rules, monkeypatch):
    monkeypatch.setattr(published, "prices", published.look_up)
    written = {"ephemeral_5m_input_tokens": 200, "ephemeral_1h_input_tokens": 100}
    cached = {"cache_read_input_tokens": 9000, "cache_creation_input_tokens": 300, "cache_creation": written}
    details = {"cached_tokens": 9000, "cache_write_tokens": 300}
    for name, vendor, api, usage in [
        ("claude-opus-5-6", "anthropic", "messages", {"input_tokens": 7, **cached}),
        ("claude-sonnet-4-5", "anthropic", "messages", {"input_tokens": 195_000, **cached}),
        ("gpt-4.1", "openai", "chat", {"prompt_tokens": 10_000, "prompt_tokens_details": details}),
        ("gpt-6.3-astra", "openai", "responses", {"input_tokens": 300_000, "input_tokens_details": details}),
    ]:
        add_model(rules, name, api=vendor, **UNPRICED)
        reply = {
            "model": name,
            "usage": usage | {"completion_tokens" if api == "chat" else "output_tokens": 50},
        }
        metered = Metered(rules, name)
        metered.call(reply, api=api)
        theirs = extract_usage(reply, provider_id=vendor, api_flavor="default" if api == "messages" else api)
        assert metered.usage().cost == pytest.approx(float(theirs.calc_price().total_price), abs=1e-9)
        assert metered.usage().input_tokens == theirs.usage.input_tokens


def test_a_model_with_no_price_has_no_cost_and_no_limit_on_it(rules):
    assert add_model(rules, "home-made", **UNPRICED).prices == []
    metered = Metered(rules, "home-made", max_tokens=1000)
    metered.call()
    assert (metered.usage().cost, json.dumps(metered.calls()[0]["cost"])) == (None, "null")
    with pytest.raises(Refusal, match="no known price"):
        registry.require_limits(metered.model, ModelLimits(max_cost=1))
