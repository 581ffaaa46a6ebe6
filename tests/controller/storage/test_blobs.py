"""One behaviour suite for both blob stores, and then what only S3 can get wrong."""

import contextlib
import errno
import hashlib
import random
import tracemalloc
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import httpx
import pytest
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from mlproctor_controller.audit.integrity import check
from mlproctor_controller.errors import Refusal
from mlproctor_controller.evaluations import validation
from mlproctor_controller.runs import workspaces
from mlproctor_controller.schemas.worker import Changes
from mlproctor_controller.storage.blobs import Expected, concurrently, multipart, open_blobs
from mlproctor_controller.storage.tables import Run
from tests.support.environment import export
from tests.support.files import sha256
from tests.support.rules import Rules
from tests.support.services import S3
from tests.support.tasks import submission
from tests.support.waiting import until

MIB = 2**20
ABSENT = "0" * 64
LATER = datetime.now(UTC) + timedelta(days=1)
EARLIER = datetime.now(UTC) - timedelta(days=1)


@pytest.fixture
def s3(s3, monkeypatch):
    export(monkeypatch, s3.env)
    return s3


@pytest.fixture(params=["folder", "s3"])
def blobs(request, tmp_path):
    if request.param == "folder":
        store = open_blobs(str(tmp_path / "new" / "blobs"), None)
    else:
        s3 = request.getfixturevalue("s3")
        store = open_blobs(f"{s3.new_bucket()}/some/prefix", s3.endpoint)
    store.prepare()
    store.probe()
    return store


def keep_all(blobs, contents):
    with contextlib.ExitStack() as stack:
        writers = [stack.enter_context(blobs.writer()) for _ in contents]
        for writer, content in zip(writers, contents, strict=True):
            writer.write(content)
        return blobs.keep_many(writers)


def listed(blobs, **options):
    return {each.sha256 for each in blobs.listing(**options)}


def requests_of(blobs):
    made = Counter()
    for patient in (False, True):
        with blobs._bucket.client(patient=patient) as client:
            client.meta.events.register("before-call.s3", lambda model, **_: made.update([model.name]))
    return made


@pytest.mark.parametrize("content", [b"", b"0123456789"])
def test_any_span_reads_as_a_slice_would(blobs, content):
    name = blobs.put(content)
    assert (name, blobs.size(name), blobs.put(content)) == (sha256(content), len(content), name)
    for offset in (0, 3, 10, 11, 2**63):
        assert blobs.read(name, offset) == content[offset:]
        for length in (0, 1, 7, 99):
            assert blobs.read(name, offset, length) == content[offset : offset + length]


def test_a_missing_blob_has_no_size_and_is_not_found(blobs):
    assert blobs.size(ABSENT) is None
    for span in ((), (5, 5), (0, 0)):
        with pytest.raises(FileNotFoundError):
            blobs.read(ABSENT, *span)
    with pytest.raises(FileNotFoundError), blobs.local([ABSENT]):
        pass


def test_a_writer_that_is_not_kept_leaves_nothing(blobs):
    with blobs.writer() as writer:
        writer.write(bytes(2 * MIB))
    assert (listed(blobs), blobs.discard_unfinished()) == (set(), 0)


def keep_expected(blobs, content, name):
    with blobs.writer(Expected(name, len(content))) as writer:
        for start in range(0, len(content), 3 * MIB + 1):
            writer.write(content[start : start + 3 * MIB + 1])
        return writer.keep()


@pytest.mark.parametrize("size", [10, 16 * MIB, 41 * MIB])
def test_a_blob_is_kept_under_the_expected_hash_only_if_it_has_it(blobs, size):
    content = random.Random(size).randbytes(size)
    name = keep_expected(blobs, content, sha256(content))
    with pytest.raises(Refusal, match="does not have the hash"):
        keep_expected(blobs, bytes(size), name)
    assert (blobs.read(name) == content, listed(blobs)) == (True, {name})
    until(lambda: blobs.discard_unfinished(dry_run=True) == 0)


def test_parts_grow_so_that_any_size_fits_in_those_that_s3_allows(s3, monkeypatch):
    monkeypatch.setattr(multipart, "MOST_PARTS", 2)
    blobs, content = open_blobs(s3.new_bucket(), s3.endpoint), bytes(25 * MIB + 1)
    made = requests_of(blobs)
    keep_expected(blobs, content, sha256(content))
    assert made == {"CreateMultipartUpload": 1, "UploadPart": 2, "CompleteMultipartUpload": 1}


@pytest.mark.system
def test_no_checksum_is_sent_over_https(tmp_path, monkeypatch):
    with S3(tmp_path, tls=True) as own:
        export(monkeypatch, own.env)
        blobs, sent = open_blobs(own.new_bucket(), own.endpoint), []
        for patient in (False, True):
            with blobs._bucket.client(patient=patient) as client:
                client.meta.events.register(
                    "before-send.s3", lambda request, **_: sent.append(request.headers)
                )
        large = bytes(9 * MIB)
        names = [blobs.put(b"small"), blobs.put(large), keep_expected(blobs, large, sha256(large))]
        blobs.set_aside(names[1])
        assert list(map(blobs.read, names)) == [b"small", large, large]
    said = {f"{name}: {value}".lower() for headers in sent for name, value in headers.items()}
    assert any(header.startswith("x-amz-content-sha256") for header in said)
    assert not [header for header in said if "checksum" in header or "trailer" in header]


def test_a_large_file_is_never_in_memory(blobs):
    chunk, digest = random.Random(1).randbytes(MIB), hashlib.sha256()
    tracemalloc.start()
    try:
        with blobs.writer() as writer:
            for _ in range(200):
                writer.write(chunk)
            name = writer.keep()
        for piece in next(blobs.stream_many([name])):
            digest.update(piece)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (digest.hexdigest(), blobs.size(name)) == (name, 200 * MIB)
    assert peak < 130 * MIB


def test_many_are_kept_sized_and_read_in_order(blobs):
    contents = [b"%d" % number for number in range(100)] + [b"7", b"", bytes(MIB), bytes(MIB + 1)]
    names = keep_all(blobs, contents)
    assert names == list(map(sha256, contents))
    absent = [sha256(b"absent %d" % number) for number in range(100)]
    assert blobs.sizes(absent + names) == dict(zip(names, map(len, contents), strict=True))
    assert [b"".join(chunks) for chunks in blobs.stream_many(names)] == contents
    with blobs.local(names[-5:]) as files:
        assert [file.read_bytes() for file in files] == contents[-5:]


def test_one_missing_blob_among_many_fails_alone(blobs):
    first, lost, last = blobs.stream_many([blobs.put(b"a"), ABSENT, blobs.put(b"b")])
    with pytest.raises(FileNotFoundError):
        list(lost)
    assert (b"".join(first), b"".join(last)) == (b"a", b"b")


def test_reading_ahead_is_bounded():
    numbers = iter(range(1000))
    assert next(concurrently.ahead(str, numbers)).result() == "0"
    assert next(numbers) == concurrently.REQUESTS


@pytest.mark.parametrize("use", ["size", "read"])
def test_a_blob_that_was_set_aside_comes_back_when_used(blobs, use):
    name = blobs.put(bytes(9 * MIB))
    blobs.set_aside(name)
    assert (listed(blobs), listed(blobs, aside=True)) == (set(), {name})
    blobs.purge(name, EARLIER)
    assert getattr(blobs, use)(name)
    blobs.purge(name, LATER)
    assert (blobs.read(name), listed(blobs, aside=True)) == (bytes(9 * MIB), set())


def test_a_purge_removes_only_the_copy_that_was_set_aside(blobs):
    gone, again = blobs.put(b"gone"), blobs.put(b"again")
    for name in (gone, again, ABSENT):
        blobs.set_aside(name)
    blobs.put(b"again")
    blobs.set_aside(again)  # a second collector, while the first is about to purge
    for name in (gone, again, ABSENT):
        blobs.purge(name, LATER)
    assert blobs.sizes([gone, again]) == {again: 5}


@pytest.mark.parametrize("url", ["", "s3://", "s3:/bucket", "gs://bucket", "s3://bucket//a", "s3://a b"])
def test_a_url_that_names_no_store_is_refused(url):
    with pytest.raises(OSError, match="s3://bucket/prefix or a folder"):
        open_blobs(url, None)


def test_a_missing_bucket_is_not_a_missing_blob_until_it_is_made(s3):
    blobs = open_blobs(f"{s3.new_bucket()}-other", s3.endpoint)
    for use in (blobs.probe, lambda: blobs.size(ABSENT), lambda: blobs.read(ABSENT), lambda: blobs.put(b"")):
        with pytest.raises(OSError, match="does not exist") as raised:
            use()
        assert raised.type is OSError
    blobs.prepare()
    blobs.prepare()
    assert blobs.size(ABSENT) is None


def test_wrong_credentials_are_not_a_missing_blob(s3, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-the-secret")
    with pytest.raises(OSError, match="refused"):
        open_blobs(s3.new_bucket(), s3.endpoint).size(ABSENT)


def test_a_full_bucket_is_a_full_disk(s3):
    url = s3.new_bucket()
    route = f"{s3.endpoint}/minio/admin/v3/set-bucket-quota?bucket={url.removeprefix('s3://')}"
    request = AWSRequest("PUT", route, data=b'{"quota": 100, "size": 100, "quotatype": "hard"}')
    keys = Credentials(s3.env["AWS_ACCESS_KEY_ID"], s3.env["AWS_SECRET_ACCESS_KEY"])
    S3SigV4Auth(keys, "s3", "us-east-1").add_auth(request)
    httpx.put(route, content=request.body, headers=dict(request.headers), trust_env=False).raise_for_status()
    for size in (1000, 9 * MIB):
        with pytest.raises(OSError, match="is full") as raised:
            open_blobs(url, s3.endpoint).put(bytes(size))
        assert raised.value.errno == errno.ENOSPC


@pytest.mark.system
def test_a_store_that_is_away_fails_and_is_not_blamed_for_losses(tmp_path, monkeypatch):
    with S3(tmp_path) as own:
        export(monkeypatch, own.env)
        rules = Rules(tmp_path, blob_url=own.new_bucket())
        rules.new_task()
        blobs = rules.controller.blobs
        name = blobs.put(bytes(40 * MIB))
        reading = blobs.stream(name)
        next(reading)
        uses = [blobs.probe, lambda: blobs.size(name), lambda: blobs.put(b"x"), lambda: list(reading)]
        with own.frozen(), ThreadPoolExecutor(len(uses)) as pool:
            assert [type(done.exception()) for done in list(map(pool.submit, uses))] == [OSError] * 4
        own.kill()
        with pytest.raises(OSError, match="cannot be reached"):
            check(rules.controller)
        own.start()
        assert (blobs.size(name), check(rules.controller).problems) == (40 * MIB, [])


def test_prefixes_keep_to_their_own_blobs_and_uploads(s3):
    url = s3.new_bucket()
    outer, inner = open_blobs(url, s3.endpoint), open_blobs(f"{url}/ab/", s3.endpoint)
    name = inner.put(b"inner")
    for key in (f"00/{ABSENT}", f"ab/00/{ABSENT}", "someone-elses"):
        s3.client().create_multipart_upload(Bucket=url.removeprefix("s3://"), Key=key)
    assert (listed(outer), listed(inner)) == (set(), {name})
    assert (outer.discard_unfinished(EARLIER), outer.discard_unfinished(LATER, dry_run=True)) == (0, 1)
    assert [each.discard_unfinished(LATER) for each in (outer, outer, inner)] == [1, 0, 1]


def test_the_sizes_of_many_come_from_a_few_pages(s3):
    blobs = open_blobs(s3.new_bucket(), s3.endpoint)
    names = keep_all(blobs, [b"%04d" % number for number in range(1100)])
    made = requests_of(blobs)
    assert blobs.sizes(names) == dict.fromkeys(names, 4)
    assert made == {"ListObjectsV2": 2}
    assert listed(blobs) == set(names)


def test_a_commit_asks_s3_nothing_while_its_run_is_locked(s3, tmp_path):
    url = s3.new_bucket()
    uploader, rules = Rules(tmp_path, blob_url=url), Rules(tmp_path, blob_url=url)
    rules.report_node()
    job = rules.start_job(rules.begin())
    files = {name: uploader.file(name) for name in "abc"}
    made = requests_of(rules.controller.blobs)
    workspaces.prefetch_sizes(rules.controller.blobs, Changes(put=files))
    assert made
    made.clear()
    rules.commit(job, files)
    assert not made


def test_processes_may_check_the_same_artifacts_at_once(s3, postgres, tmp_path, monkeypatch):
    rules = Rules(tmp_path, postgres.new_database(), blob_url=s3.new_bucket())
    rules.report_node()
    run = rules.begin()
    with rules.controller.read() as tx:
        task = tx.task(tx.session.get_one(Run, run))
    artifacts = [rules.stored(text) for text in ("a", "b", submission(), "never reached", "nor this")]
    monkeypatch.setattr(validation, "_ROUND_FILES", 2)
    with ThreadPoolExecutor(2) as pool:
        both = pool.map(lambda _: validation.until_valid(rules.controller, task, artifacts), range(2))
    assert [[each.valid for each in found] for found in both] == [[False, False, True]] * 2
    rules.controller.database.close()


def test_a_lost_artifact_does_not_keep_its_run_from_closing(tmp_path):
    rules = Rules(tmp_path)
    rules.report_node()
    run = rules.begin()
    rules.controller.blobs.path(rules.write(run, submission())).unlink()
    rules.finish(run)
    assert [each.automatic for each in rules.evaluations(run)] == [True]
