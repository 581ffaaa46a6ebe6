"""A row in each of the training tables, with no run, for tests of a whole store."""

from mlproctor._admin.training import Challenge, SuiteDeclaration
from mlproctor.training import Kit, KitFile
from mlproctor_controller.training import kits, promotions, suites


def add_abandoned_promotion(rules, task):
    operator = rules.operator
    rules.do(suites.declare, operator, SuiteDeclaration(id="suite", promotion=[task]))
    old, new = (
        rules.do(kits.store, operator, Kit(files={"prompt.md": KitFile.of(text)})) for text in (b"a", b"b")
    )
    name = rules.do(promotions.declare, operator, Challenge(suite="suite", champion=old, challenger=new)).id
    with rules.controller.write() as tx:
        promotions.abandon(tx, operator, promotions.find(tx, operator, name, lock=True), "no budget")
