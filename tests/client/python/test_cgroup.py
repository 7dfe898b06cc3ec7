"""The quotas that the client finds in the files of cgroups."""

import pytest

from remul._base.cgroup import quotas

V2 = "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n30 22 0:26 / /cg rw shared:4 - cgroup2 cgroup2 rw\n"
V1 = (
    "2 0 0:2 /a\\134x2db /c\\040g ro - cgroup cgroup rw,cpu,cpuacct\n"
    "3 0 0:2 /a /other ro - cgroup cgroup rw,cpu,cpuacct\n"
)
QUOTA, PERIOD = "cpu.cfs_quota_us", "cpu.cfs_period_us"


@pytest.mark.parametrize(
    ("cgroup", "mounts", "files", "expected"),
    [
        ("0::/", V2, {"cg/cpu.max": "150000 100000"}, [2]),
        ("0::/p/a:b", V2, {"cg/p/cpu.max": "3 1", "cg/p/a:b/cpu.max": "max 100000"}, [3]),
        ("0::/../outside", V2, {"cg/cpu.max": "1 1"}, []),
        ("nonsense\n0::/", V2, {"cg/cpu.max": "1 0", f"cg/{QUOTA}": -1, f"cg/{PERIOD}": 1}, []),
        (
            "4:cpu,cpuacct:/a\\x2db\n3:cpuset:/\n0::/",
            V1,
            {f"c g/{QUOTA}": 40, f"c g/{PERIOD}": 10, f"other/{QUOTA}": 1, f"other/{PERIOD}": 1},
            [4],
        ),
        ("", "", {}, []),
    ],
)
def test_quotas(tmp_path, cgroup, mounts, files, expected):
    for name, text in (files | {"proc/self/cgroup": cgroup, "proc/self/mountinfo": mounts}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert list(quotas(tmp_path)) == expected
