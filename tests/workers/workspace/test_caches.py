import pytest

from tests.support.service import Service
from tests.support.waiting import until

pytestmark = pytest.mark.system


def test_caches_stay_within_their_bounds_spare_what_is_in_use_and_are_filled_again(tmp_path):
    with Service(tmp_path, starter_tasks=False, data_cache_mib=1, checkout_cache_mib=1) as service:
        runs = [service.begin(data={"big.txt": letter * 700_000}) for letter in "abc"]
        busy = runs[0].job(["sh", "-c", "cp /data/big.txt copy; echo up; sleep 300"])
        until(lambda: busy.refresh().stdout)
        for run in runs[1:]:
            assert run.job(["cp", "/data/big.txt", "copy"]).wait().state == "succeeded"

        def held(pattern):
            try:
                return sorted(path.read_text()[:1] for path in service.home.glob(f"worker/{pattern}"))
            except FileNotFoundError:
                return None

        until(lambda: (held("data/*/big.txt"), held("checkouts/*/copy")) == (["a"], ["a", "c"]))
        busy.cancel()
        assert [
            run.job(["sh", "-c", "cmp copy /data/big.txt && head -c1 copy"]).wait().stdout for run in runs
        ] == list("abc")
        until(lambda: (held("data/*/big.txt"), held("checkouts/*/copy")) == (["c"], ["c"]))

        assert runs[2].job(["sh", "-c", "echo kept > ~/note"]).wait().state == "succeeded"
        assert runs[2].job(["sh", "-c", "cat ~/note; cp copy /tmp"]).wait().stdout == "kept\n"
        until(lambda: held("scratch/*/tmp/copy") == held("checkouts/*/copy") == [])
