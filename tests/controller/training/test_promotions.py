"""The server's side of the loop: who runs what, and what the rule makes of it."""

import pytest
import sqlalchemy as sa

from mlproctor._admin.training import Challenge, SuiteDeclaration
from mlproctor.training import Kit, KitFile
from mlproctor_controller.audit import amendments
from mlproctor_controller.audit.integrity import Findings, check, run_checks, training_checks
from mlproctor_controller.lifecycle import begin as begin_rules
from mlproctor_controller.storage.tables import Role
from mlproctor_controller.training import kits, promotions, suites
from mlproctor_controller.training.promotions import Trial
from tests.support.databases import on_both
from tests.support.refusals import refused
from tests.support.weights import add_model


class Arena:
    def __init__(self, rules, tasks):
        self.rules, self.tasks, self.red = rules, tasks, rules.caller(Role.TEAM, "red")
        rules.do(suites.declare, self.red, SuiteDeclaration(id="s", promotion=tasks))

    def kit(self, text):
        return self.rules.do(kits.store, self.red, Kit(files={"prompt.md": KitFile.of(text.encode())}))

    def challenge(self, champion, challenger):
        challenge = Challenge(suite="s", champion=self.kit(champion), challenger=self.kit(challenger))
        return self.rules.do(promotions.declare, self.red, challenge).id

    def begin(self, promotion, side, task=0, seed=17):
        trial = Trial(task=self.tasks[task], seed=seed, side=side)
        return self.rules.do(begin_rules.begin_in_promotion, self.red, promotion, trial).run

    def play(self, promotion, task=0, **errors):
        for side, error in errors.items():
            run = self.begin(promotion, side, task)
            self.rules.write(run, "an artifact")
            self.rules.judge(self.rules.evaluate(run), str(error))
            self.rules.finish(run)

    def end(self, promotion, rule=promotions.decide, *arguments):
        with self.rules.controller.write() as tx:
            found = promotions.find(tx, self.red, promotion, lock=True)
            rule(tx, self.red, found, *arguments)
            return promotions.decided(tx, found)


@pytest.fixture
def arena(rules, new_task):
    return Arena(rules, [new_task()])


def test_both_sides_of_a_promotion_get_the_same_pretrained_weights(arena, rules):
    first, promotion = add_model(rules, "a"), arena.challenge("a", "b")
    champion = arena.begin(promotion, "champion")
    add_model(rules, "b")
    runs = (champion, arena.begin(promotion, "challenger"))
    assert [rules.result(run).weights_sha256 for run in runs] == [first, first]


@on_both
def test_a_better_kit_becomes_champion_and_a_worse_one_does_not(arena, rules):
    first = arena.challenge("a", "b")
    arena.play(first, champion=10.5, challenger=5.5)
    assert arena.end(first).decision.model_dump(include={"accepted", "gain"}) == {
        "accepted": True,
        "gain": "31.25",
    }
    with refused("conflict", f"the champion on this suite is the kit {arena.kit('b')}"):
        arena.challenge("a", "c")
    second = arena.challenge("b", "c")
    arena.play(second, champion=5.5, challenger=10.5)
    assert arena.end(second).decision.reasons == [
        "not met: the mean gain is -31.25 points, and must be at least 1.0"
    ]
    arena.challenge("b", "d")
    line = [each for each in rules.entries() if each["kind"] == "promotion_declared"]
    assert [(each["round"], each["previous"]) for each in line] == [(1, None), (2, first), (3, second)]
    ran = [each["kit_sha256"] for each in rules.entries() if each["kind"] == "result"]
    assert ran == [arena.kit(text) for text in "abbc"]
    assert check(rules.controller).problems == []


def test_only_an_infrastructure_fault_is_rerun_and_it_never_counts(arena, rules):
    promotion = arena.challenge("a", "b")
    arena.play(promotion, challenger=10.5)
    lost = arena.begin(promotion, "champion")
    assert arena.begin(promotion, "champion") == lost
    rules.start_job(lost)
    rules.report_node(boot="second")
    assert rules.finish(lost).status == "infra_failure"
    with refused("conflict", r"1 of the promotion's 2 runs have no score yet.*needs_rerun"):
        arena.end(promotion)
    with refused("conflict", "only an infra_failure can be rerun"):
        arena.begin(promotion, "challenger")
    with refused("conflict", "did not declare"):
        arena.begin(promotion, "challenger", seed=18)
    arena.play(promotion, champion=10.5)
    decided = arena.end(promotion)
    assert (decided.decision.accepted, decided.decision.gain, decided.replaced) == (False, "0.0", [lost])
    assert arena.end(promotion) == decided


def test_a_challenger_gets_one_try_even_if_it_is_abandoned(arena):
    promotion = arena.challenge("a", "b")
    assert arena.challenge("a", "b") == promotion
    with refused("conflict", "still open"):
        arena.challenge("a", "c")
    assert not arena.end(promotion, promotions.abandon, "it looks unlucky").decision.accepted
    with refused("conflict", "could pass by luck"):
        arena.challenge("a", "b")
    with refused("conflict", "takes no more runs"):
        arena.begin(promotion, "challenger")
    with refused("bad_request", "champion's own kit"):
        arena.challenge("a", "a")


def test_another_team_sees_neither_the_kits_nor_the_promotion(arena, rules):
    promotion, blue = arena.challenge("a", "b"), rules.caller(Role.TEAM, "blue")
    for rule, name in [(kits.find, arena.kit("a")), (promotions.find, promotion)]:
        with refused("not_found"):
            rules.do(rule, blue, name)
        assert rules.do(rule, rules.caller(Role.AUDITOR, "ada"), name)


def test_a_withdrawn_task_leaves_the_comparison(rules, new_task):
    arena = Arena(rules, [new_task(), new_task()])
    promotion = arena.challenge("a", "b")
    arena.play(promotion, 0, champion=10.5, challenger=0.5)
    arena.play(promotion, 1, champion=10.5, challenger=12.5)
    rules.do(amendments.withdraw, rules.operator, arena.tasks[0], "it leaks", None)
    assert not arena.end(promotion).decision.accepted
    assert check(rules.controller).problems == []


def test_the_audit_finds_an_edit_to_any_training_column(arena, rules):
    promotion = arena.challenge("a", "b")
    arena.play(promotion, champion=10.5, challenger=5.5)
    arena.end(promotion)
    for edit in [
        "UPDATE suites SET team = 'blue'",
        "UPDATE suite_tasks SET split = 'reward'",
        "DELETE FROM suite_tasks",
        "UPDATE kits SET document = x'00'",
        "UPDATE kits SET team = 'blue'",
        "UPDATE promotions SET challenger = champion",
        "UPDATE promotions SET decision_position = NULL",
        "UPDATE runs SET purpose = 'examination'",
        "UPDATE runs SET promotion_id = NULL",
        "UPDATE runs SET suite_id = NULL",
        "UPDATE runs SET kit_sha256 = NULL",
        """UPDATE log_entries SET entry = CAST(replace(entry, '"accepted":true', '"accepted":false') AS BLOB)""",
    ]:
        with pytest.raises(InterruptedError), rules.controller.write() as tx:  # noqa: PT012
            tx.session.execute(sa.text(edit.replace(":", r"\:")))
            training_checks.check(tx, findings := Findings())
            run_checks.check(tx, findings, {})
            raise InterruptedError  # to roll the edit back
        assert findings.problems, edit
