import psutil
import pytest

from pytest_walshadow.settings.memory import memory_limit

HOST = psutil.virtual_memory().total
V1_UNLIMITED = 2**63 - 4096
V1 = "30 25 0:26 {root} {mount} rw,nosuid shared:9 - cgroup cgroup rw,cpu,memory\n"
V2 = "31 25 0:27 {root} {mount} rw - cgroup2 cgroup2 rw\n"


@pytest.fixture
def limit_with(tmp_path):
    def limit(mount, membership, files, root="/"):
        point = tmp_path / "c groups"
        for name, text in files.items():
            (point / name).parent.mkdir(parents=True, exist_ok=True)
            (point / name).write_text(f"{text}\n")
        escaped = str(point).replace(" ", "\\040")
        (tmp_path / "mountinfo").write_text(mount.format(root=root, mount=escaped))
        (tmp_path / "cgroup").write_text(f"3:pids:/other\n{membership}\n")
        return memory_limit(tmp_path)

    return limit


def test_v2_takes_the_lowest_ancestor(limit_with):
    files = {"a/memory.max": 2000, "a/b/memory.max": 3000, "a/b/c/memory.max": "max"}
    assert limit_with(V2, "0::/a/b/c", {**files, "other/memory.max": 1}) == 2000


def test_v1_takes_the_lowest_ancestor(limit_with):
    files = {"a/memory.limit_in_bytes": 2000, "a/b/memory.limit_in_bytes": V1_UNLIMITED}
    assert limit_with(V1, "4:cpu,memory:/a/b", files) == 2000


def test_v1_in_a_container_sees_ancestors_outside_its_mount(limit_with):
    files = {"memory.limit_in_bytes": 3000, "memory.stat": "rss 1\nhierarchical_memory_limit 2000"}
    assert limit_with(V1, "4:cpu,memory:/docker/x", files, root="/docker/x") == 2000


def test_without_a_limit_it_is_the_hosts_memory(limit_with, tmp_path):
    assert limit_with(V2, "0::/", {"memory.max": "max"}) == HOST
    assert limit_with(V2, "0::/", {"memory.max": HOST * 2}) == HOST
    assert memory_limit(tmp_path / "no proc") == HOST
