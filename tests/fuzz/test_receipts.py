import copy
import json

from hypothesis import strategies as st

from mlproctor_cli.commands.audit.verify import print_verified
from mlproctor_scoring.audit.guarantees import summary, verify_document
from mlproctor_scoring.audit.keys import named_keys
from mlproctor_scoring.documents import read_json
from tests.fuzz.fuzzing import ALTERATION, DAMAGE, folder_of, fuzz, unless_refused
from tests.scoring.audit.forgery import KEYS, closed

EXPERIMENT = closed()
EXPERIMENT.correct("a")
EXPERIMENT.withdraw("b")
EXPERIMENT.total()
DOCUMENTS = {"receipt": EXPERIMENT.receipt(EXPERIMENT.runs[0]["result"]), "bundle": EXPERIMENT.bundle()}
KINDS = st.sampled_from(list(DOCUMENTS))


def test_the_undamaged_documents_verify():
    assert [summary(verify_document(each, KEYS))["kind"] for each in DOCUMENTS.values()] == list(DOCUMENTS)


@fuzz(30, kind=KINDS, damage=DAMAGE)
def test_a_damaged_file_verifies_only_if_it_says_the_same(kind, damage):
    with folder_of({"file": damage(json.dumps(DOCUMENTS[kind]).encode())}) as root:
        if unless_refused(lambda: verify_document(read_json(root / "file"), KEYS)):
            assert read_json(root / "file") == DOCUMENTS[kind]


@fuzz(30, kind=KINDS, alter=ALTERATION)
def test_an_altered_document_verifies_only_if_it_says_the_same(kind, alter):
    altered = alter(DOCUMENTS[kind])
    if unless_refused(lambda: verify_document(altered, KEYS)):
        assert altered == DOCUMENTS[kind]


@fuzz(40, kind=KINDS, at=st.integers(1, len(EXPERIMENT.entries) - 1), alter=ALTERATION)
def test_whatever_an_operator_signs_is_refused_or_can_be_shown(kind, at, alter):
    log = copy.copy(EXPERIMENT)
    log.entries = list(log.entries)
    at = DOCUMENTS["receipt"]["index"] if kind == "receipt" else at
    # What is not Unicode cannot be hashed, and so cannot be signed.
    log.entries[at] = json.loads(json.dumps(alter(log.entries[at])).replace("\\ud800", "?"))
    document = copy.deepcopy(DOCUMENTS[kind])
    checkpoint = document["checkpoint"] = log.checkpoint()
    for item in [document] if kind == "receipt" else [*document["log"], *document["receipts"]]:
        item |= log.proven(item["index"]) | ({"checkpoint": checkpoint} if "checkpoint" in item else {})
    if verified := unless_refused(lambda: verify_document(document, KEYS)):
        json.dumps(summary(verified), allow_nan=False)
        print_verified(verified)


@fuzz(30, listing=st.sampled_from([KEYS[0] + "\n", json.dumps([{"key": KEYS[0]}])]), damage=DAMAGE)
def test_a_damaged_key_is_never_taken_for_another(listing, damage):
    with folder_of({"keys": damage(listing.encode())}) as root:
        assert set(unless_refused(lambda: named_keys(str(root / "keys"))) or KEYS) == set(KEYS)
