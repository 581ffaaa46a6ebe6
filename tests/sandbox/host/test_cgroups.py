"""Jobs' cgroups on this kernel. scripts/test-cgroup-v2 runs these where the controllers are v2."""

import subprocess
import sys
from pathlib import Path

import pytest

from mlproctor_sandbox.host import cgroup_delegation
from mlproctor_sandbox.host.cgroup_mounts import Membership, own_cgroups
from mlproctor_sandbox.host.cgroups import Cgroups
from mlproctor_sandbox.interface import Limits
from tests.support.files import write_files
from tests.support.waiting import until


def job_groups(pid):
    """The folders of the groups that were made for this process's job, or else for its workstation."""
    ours = own_cgroups()
    names = set(Path(f"/proc/{pid}/cgroup").read_text().replace("/", " ").split())
    return {
        folder / name
        for group in ours.values()
        for folder in group.lineage()[:2]
        for name in names
        if name.startswith("mlproctor-job-") and (folder / name).exists()
    }


@pytest.fixture(params=["alone", "in-a-workstation"])
def grouped(bubblewrap, request):
    bubblewrap.needs("memory")
    return bubblewrap if request.param == "alone" else bubblewrap.with_workstation()


def test_a_sandbox_with_cgroups_enforces_every_limit(grouped):
    for limit in ("cores", "processes"):
        grouped.needs(limit)
    assert grouped.sandbox.unenforced == ()


def test_a_jobs_groups_lie_below_the_services_and_are_removed(grouped):
    job = grouped.start(f"sleep {grouped.nap}")
    until(grouped.nappers)
    groups = job_groups(grouped.nappers()[0])
    assert groups
    grouped.stop.set()
    job.result()
    assert not any(map(Path.exists, groups))


def test_a_job_may_not_swap(grouped):
    grouped.start(f"sleep {grouped.nap}", memory_bytes=2**26)
    until(grouped.nappers)
    wanted = {"memory.swap.max": "0", "memory.swappiness": "0", "memory.memsw.limit_in_bytes": str(2**26)}
    files = [group / name for group in job_groups(grouped.nappers()[0]) for name in wanted]
    found = {file.name: file.read_text().strip() for file in files if file.exists()}
    assert found
    assert found.items() <= wanted.items()


def test_a_start_removes_a_killed_services_groups_and_spares_a_live_ones(grouped):
    with grouped.in_another_process(f"sleep {grouped.nap}") as service:
        try:
            until(grouped.nappers)
            groups = job_groups(grouped.nappers()[0])
            assert groups
            Cgroups.discover()
            assert grouped.nappers()
            assert all(map(Path.exists, groups))
        finally:
            service.kill()
    Cgroups.discover()
    # A service that another test is starting may have got to them first, and be removing them now.
    until(lambda: not any(map(Path.exists, groups)))


def test_hardware_is_cut_down_to_the_processs_own_limits(grouped):
    grouped.needs("cores")
    code = (
        "from mlproctor_sandbox.host.hardware import describe; h = describe(); print(h.cores, h.memory_bytes)"
    )
    with Cgroups.discover().job() as group:
        group.limit(Limits(1, 1, 2**28, 8, 0, 0, 0), tasks=8)
        join = "".join(f"echo 0 > {entrance}; " for entrance in group.entrances)
        seen = subprocess.check_output(["sh", "-c", f'{join}exec "$0" -c "$1"', sys.executable, code])
    assert seen.split() == [b"1", b"%d" % 2**28]


@pytest.mark.parametrize("has_ended", [False, True])
def test_a_process_that_ends_while_its_group_is_looked_at_is_no_stranger(tmp_path, monkeypatch, has_ended):
    write_files(tmp_path, {"cgroup.controllers": "memory", "cgroup.type": "domain", "cgroup.procs": "7 8"})

    def is_ours(pid):
        if has_ended:
            (tmp_path / "cgroup.procs").write_text("7")
        return pid == 7

    monkeypatch.setattr(cgroup_delegation, "_is_own_offspring", is_ours)
    _, enabled = cgroup_delegation.delegate(Membership(tmp_path.parent, tmp_path), {"memory"})
    assert enabled == ({"memory"} if has_ended else set())


@pytest.mark.parametrize(
    ("listed", "mounted", "expected"),
    [
        ("0::/a/b", "/ /cg rw - cgroup2 none rw", {"": "/cg/a/b"}),
        (
            "3:cpu,cpuacct:/docker/x",
            "/docker/x /cg rw shared:1 - cgroup cgroup rw,cpu,cpuacct",
            {"cpu": "/cg", "cpuacct": "/cg"},
        ),
        ("0::/a:b", "/ /my\\040cg rw - cgroup2 none rw", {"": "/my cg/a:b"}),
        ("0::/../outside", "/ /cg rw - cgroup2 none rw", {}),
        ("4:memory:/mine", "/theirs /cg rw - cgroup cgroup rw,memory", {}),
    ],
)
def test_own_groups_are_found_through_the_mount_table(tmp_path, listed, mounted, expected):
    (tmp_path / "cgroup").write_text(f"{listed}\n")
    (tmp_path / "mountinfo").write_text(f"1 0 8:1 / / rw - ext4 /dev/sda rw\n2 1 0:3 {mounted}\n")
    assert {name: str(group.folder) for name, group in own_cgroups(tmp_path).items()} == expected
