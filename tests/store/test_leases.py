"""A job's lease, as another host sees it."""

import time

import pytest

from asrkit._store import locks


def lease(folder, host, age=0):
    (folder / ".lease").write_text(f"owner {time.time() - age} {host}")


@pytest.mark.parametrize(("age", "alive"), [(0, True), (31, False)])
def test_a_job_on_another_host_is_alive_while_its_lease_is_fresh(tmp_path, age, alive):
    lease(tmp_path, "elsewhere", age)
    assert locks.has_writer(tmp_path) == alive


def test_on_this_host_the_lock_says_at_once_that_a_job_has_died(tmp_path):
    lease(tmp_path, locks.socket.gethostname())
    assert not locks.has_writer(tmp_path)


def test_the_lease_of_a_killed_job_is_waited_out(tmp_path):
    lease(tmp_path, "elsewhere", age=29)
    with locks.sole_writer(tmp_path, "trainer"):
        assert "elsewhere" not in (tmp_path / ".lease").read_text()
        assert locks.has_writer(tmp_path)
    assert not locks.has_writer(tmp_path)
