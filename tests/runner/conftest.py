import pytest

from support.corpora import some_utterances, write_subset


@pytest.fixture(scope="session")
def tiny_corpus(tmp_path_factory):
    return write_subset(tmp_path_factory.mktemp("data") / "train-a", some_utterances([1, 2, 3]))


@pytest.fixture
def own_trainer(trainer, tiny_corpus, tmp_path):
    """Runs `trainer` on a recipe of support/own_recipes.py, in tmp_path / "run"."""

    def run(recipe, overrides="", *flags, status=0):
        return trainer(
            f"--model=support.own_recipes.{recipe}",
            f"--data_dir={tiny_corpus}",
            f"--logdir={tmp_path / 'run'}",
            f"--model_params_override={overrides}",
            *flags,
            status=status,
        )

    return run
