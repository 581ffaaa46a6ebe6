import os

import pytest
from pydantic import ValidationError

from mlproctor import BadArgument
from mlproctor.training import KIT_BYTES, Kit, KitFile


def test_a_kit_keeps_its_bytes_and_modes_and_leaves_hidden_files_behind(tmp_path):
    files = {
        "prompt.md": KitFile.of("é\r\n".encode("utf-16")),
        "code/ü n.sh": KitFile.of(b"", executable=True),
    }
    (kit := Kit(files=files)).write(tmp_path)
    (tmp_path / ".env").write_text("KEY=secret")
    assert Kit.read(tmp_path).sha256 == kit.sha256
    (tmp_path / "code/ü n.sh").chmod(0o644)
    assert Kit.read(tmp_path).sha256 != kit.sha256
    with pytest.raises(BadArgument, match="not empty"):
        kit.write(tmp_path)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.symlink_to("elsewhere"), "is a link"),
        (os.mkfifo, "special file"),
        (lambda path: path.write_bytes(bytes(KIT_BYTES + 1)), "4 MiB"),
        (lambda path: path.with_name("\udcff").touch(), "is not a kit"),
        (lambda path: path.parent.rmdir(), "No such file"),
    ],
)
def test_a_folder_that_cannot_be_a_kit_is_refused_with_the_cause(tmp_path, spoil, cause):
    spoil(tmp_path / "file")
    with pytest.raises(BadArgument, match=cause):
        Kit.read(tmp_path)


@pytest.mark.parametrize(
    "names", [["../up"], ["/root"], ["a//b"], ["a\\b"], [""], ["a\0"], ["a", "a/b"], ["x" * 256]]
)
def test_a_kit_cannot_name_a_path_outside_its_folder(names):
    with pytest.raises(ValidationError):
        Kit(files=dict.fromkeys(names, KitFile.of(b"")))
