"""`train.init_from`: starting from another run's weights."""

import logging

from asrkit._errors import UserError
from asrkit._files import as_path
from asrkit.runner._logdir import Logdir
from asrkit.runner._model import Model

_log = logging.getLogger(__name__)


def warm_start(model: Model, source: str) -> None:
    """Copies the weights that have the same name and shape, and says which do not."""
    logdir = Logdir(as_path(source))
    try:
        step = logdir.best_step()
        vocabulary = logdir.params().input.Instantiate(logdir.assets()).vocabulary
    except UserError as error:
        raise UserError(f"train.init_from: {error}") from None
    step, stored = logdir.checkpoints.first_whole(step, logdir.checkpoints.final_weights)
    same_tokens = list(vocabulary) == list(model.input.vocabulary)
    fresh: dict[str, list[str]] = {}
    for name, variable in model.weights.items():
        if name not in stored:
            fresh.setdefault("not there", []).append(name)
        elif not same_tokens and name.startswith(model.task.vocabulary_weights):
            fresh.setdefault("the vocabulary differs", []).append(name)
        elif stored[name].shape != variable.shape:
            fresh.setdefault("the shape differs", []).append(name)
        else:
            variable.assign(stored[name])
    loaded = len(model.weights) - sum(map(len, fresh.values()))
    if not loaded:
        raise UserError(f"train.init_from: no weight in {source} fits this model")
    prefix = logdir.checkpoints.prefix(step)
    _log.info("Starting from %d of %d variables in %s", loaded, len(model.weights), prefix)
    for reason, names in fresh.items():
        _log.info("Not loaded (%s): %s", reason, ", ".join(names))
