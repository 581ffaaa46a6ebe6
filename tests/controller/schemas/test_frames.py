from hypothesis import given, settings
from hypothesis import strategies as st

from mlproctor_controller.schemas import frames


@settings(derandomize=True, deadline=None)
@given(st.lists(st.binary(max_size=20), max_size=5), st.integers(1, 30))
def test_framed_files_come_out_whole_however_the_body_is_cut(files, step):
    body = b"".join(frames.pack((len(file), [file]) for file in files))
    unpacker, received, current = frames.Unpacker(), [], b""
    for start in range(0, len(body), step):
        for piece, left in unpacker.feed(body[start : start + step]):
            current += piece
            if not left:
                received.append(current)
                current = b""
    assert (received, unpacker.between_files) == (files, True)
