"""The examples are those of c2sp.org/signed-note and c2sp.org/tlog-checkpoint."""

import pytest

from mlproctor_scoring.audit.checkpoints import Checkpoint, handover_text, open_checkpoint
from mlproctor_scoring.audit.errors import VerificationFailed
from mlproctor_scoring.audit.signed_notes import Signer, Verifier, open_note, sign

EXAMPLE_KEY = "example.com/foo+530d903a+AekyeRrm56hApGFkyQR4ZCbV54Id2LKaANYcrnKv3U2k"
EXAMPLE_NOTE = (
    "This is an example message.\n\n— example.com/foo "
    "Uw2QOkn8srV1yJGh2VYRlL1Tnagv1YEq6TfXppzi2ONncAlTgK7Ztg1ERYNZXsYjOBH3mFXmRKuwHjG1Yu72IneyaQM=\n"
)
EXAMPLE_ROOT = "CsUYapGGPo4dkMgIAUqom/Xajj7h2fB2MPA3j2jxq2I="
OURS, NEXT = Signer("log.example", bytes(32)), Signer("log.example", bytes(range(32)))


def test_the_specifications_example_verifies():
    verifier = Verifier.parse(EXAMPLE_KEY)
    assert verifier.vkey == EXAMPLE_KEY
    assert open_note(EXAMPLE_NOTE, [verifier]) == "This is an example message.\n"


def test_no_character_of_the_example_can_be_changed_or_dropped():
    for position, character in enumerate(EXAMPLE_NOTE):
        for replacement in ("", chr(ord(character) + 1)):
            note = EXAMPLE_NOTE[:position] + replacement + EXAMPLE_NOTE[position + 1 :]
            with pytest.raises(VerificationFailed):
                open_note(note, [Verifier.parse(EXAMPLE_KEY)])


def test_text_may_hold_blank_lines_and_any_script():
    text = "eins\n\n— zwei 三\n"
    assert open_note(sign(text, OURS), [OURS.verifier]) == text


def test_signatures_by_unknown_keys_are_ignored_even_with_the_same_name():
    strangers = [Signer("log.example", bytes([number]) * 32) for number in range(1, 17)]
    assert open_note(sign("a\n", *strangers, OURS), [OURS.verifier]) == "a\n"
    with pytest.raises(VerificationFailed, match="not by log"):
        open_note(sign("a\n", *strangers), [OURS.verifier])


def test_one_bad_signature_by_a_known_key_refuses_the_note():
    with pytest.raises(VerificationFailed, match="does not match"):
        open_note(sign("a\n", OURS) + NEXT.signature_line("b\n"), [OURS.verifier, NEXT.verifier])


@pytest.mark.parametrize("text", ["no newline", "tab\t\n", "windows\r\n", "\ud800\n"])
def test_text_that_no_note_may_hold_is_not_signed(text):
    with pytest.raises(VerificationFailed):
        sign(text, OURS)


@pytest.mark.parametrize("name", ["", "a b", "a+b", "a\u2003b"])
def test_a_key_cannot_have_a_name_that_breaks_the_format(name):
    with pytest.raises(VerificationFailed, match="cannot name a key"):
        Signer(name, bytes(32))


@pytest.mark.parametrize(
    "vkey",
    ["", EXAMPLE_KEY[:-4], EXAMPLE_KEY[1:], EXAMPLE_KEY.replace("+Ae", "+Au"), EXAMPLE_KEY.replace("+", " ")],
)
def test_a_damaged_key_is_refused(vkey):
    with pytest.raises(VerificationFailed, match="key"):
        Verifier.parse(vkey)


def test_a_key_whose_base64_holds_a_plus_is_read():
    signers = (Signer("log.example", bytes([number]) * 32) for number in range(256))
    signer = next(signer for signer in signers if signer.vkey.count("+") > 2)
    assert Verifier.parse(signer.vkey + "\r\n") == signer.verifier


def test_the_specifications_checkpoint_is_read_with_or_without_extension_lines():
    text = f"example.com/behind-the-sofa\n20852163\n{EXAMPLE_ROOT}\n"
    checkpoint = open_checkpoint(sign(text + "an extension\n", OURS), [OURS.verifier])
    assert (checkpoint.origin, checkpoint.size) == ("example.com/behind-the-sofa", 20852163)
    assert checkpoint.text() == text


@pytest.mark.parametrize("size", ["01", "-1", "+1", "1.0", "\u0661", "1_0", " 1", "", "9" * 5000])
def test_a_checkpoints_size_has_one_spelling(size):
    with pytest.raises(VerificationFailed):
        Checkpoint.parse(f"log.example\n{size}\n{EXAMPLE_ROOT}\n")


@pytest.mark.parametrize("origin", ["log.example", "7"])
def test_a_handover_is_never_a_checkpoint(origin):
    with pytest.raises(VerificationFailed):
        open_checkpoint(sign(handover_text(origin, NEXT.vkey), OURS), [OURS.verifier])
