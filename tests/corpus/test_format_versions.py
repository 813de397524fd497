import pytest

from asrkit import UserError
from asrkit._base.versions import require_known_version


def test_only_versions_from_one_to_the_newest_pass():
    for known in (1, 2, "2"):
        require_known_version(known, 2, "x.json")
    for newer in (3, "10", "9" * 5000):
        with pytest.raises(UserError, match=r"x\.json has version \d+: it needs a newer asrkit"):
            require_known_version(newer, 2, "x.json")
    for damaged in (0, -1, None, True, 1.5, "one", [1]):
        with pytest.raises(UserError, match=r"x\.json is damaged"):
            require_known_version(damaged, 2, "x.json")
