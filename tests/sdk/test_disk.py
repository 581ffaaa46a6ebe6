import random

from mlproctor._disk import write_sparse

MIB = 2**20


def test_a_sparse_copy_has_the_same_bytes_in_chunks_of_any_size_and_its_zeros_take_no_room(tmp_path):
    choose = random.Random(17)
    for number in range(40):
        islands = [choose.randbytes(choose.choice([0, 1, 5000])) for _ in range(4)]
        content = b"".join(each + bytes(choose.choice([0, 1, 4096, MIB + 7])) for each in islands)
        path = tmp_path / str(number)
        with path.open("wb") as file:
            while (at := file.tell()) < len(content):
                write_sparse(file, content[at : at + choose.choice([0, 3, 4096, 70_001, MIB])])
        assert path.read_bytes() == content
        assert path.stat().st_blocks * 512 <= 128 * 1024
