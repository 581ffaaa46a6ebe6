import sqlalchemy as sa

from mlproctor_controller.storage.lookups import among
from mlproctor_controller.storage.tables import Counter
from tests.support.databases import on_both

ODD = ["17", "017", "NULL", "null", "", "a,b", '{"a"}', "it's", "back\\slash", "é😀", "%"]


@on_both
def test_each_text_finds_its_own_row_alone(rules):
    named = sa.select(Counter.name).where(among(Counter.name, "names"))
    with rules.controller.write() as tx:
        tx.session.add_all(Counter(name=name, value=0) for name in ODD)
        for names in ([], *([name] for name in ODD), ODD):
            assert sorted(tx.session.scalars(named, {"names": [*names, *names]})) == sorted(names)
        many = [f"absent-{number}" for number in range(70_000)]  # more than a statement can have parameters
        assert tx.session.scalars(named, {"names": [*many, "17"]}).all() == ["17"]
