import pytest

from support.corpora import open_corpus, some_utterances, write_subset


@pytest.fixture(scope="session")
def four_utterances(tmp_path_factory):
    """A corpus that no test may change."""
    return open_corpus(write_subset(tmp_path_factory.mktemp("train"), some_utterances([1])))
