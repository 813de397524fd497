"""Lets one set of weights decode the run's language and the guard's in turn."""

import copy

from asrkit._base.errors import UserError
from asrkit._store.logdir import Logdir
from asrkit._store.model import Model
from asrkit._store.multi_task import assets_of_task, params_of_task
from asrkit._text.languages import ANY_LANGUAGE
from asrkit._tokens.text import language_of
from asrkit.core import RunParams
from asrkit.core._multi_task import MAIN
from asrkit.hyperparams._params import gives_way
from asrkit.hyperparams._tree import key_texts
from asrkit.runner.config._jobs import ScoringJob
from asrkit.runner.config._scoring import scoring_of
from asrkit.runner.score._measures import guard_job


def language_for(p: RunParams, job: ScoringJob) -> str | None:
    """Returns the language in which a job decodes and scores, if one is set."""
    if job.dataset == "guard":
        return scoring_of(p).guard_language
    return language_of(params_of_task(p, job.task_name or MAIN).input)


def _language_to_decode(p: RunParams, job: ScoringJob) -> str | None:
    """Returns `language_for`. A guard's None must also undo any language that the task names."""
    if (language := language_for(p, job)) or job.dataset != "guard":
        return language
    keys = key_texts(params_of_task(p, job.task_name or MAIN).task)
    has_own = any(key.endswith(".language") and text != "None" for key, text in keys.items())
    return ANY_LANGUAGE if has_own else None


class LanguageSwitch:
    """Gives each job its task's model, in that job's language.

    Making a transcriber may set the head up for a language. So each change of language makes a
    new one, and only the latest is ever used.
    """

    def __init__(self, p: RunParams, logdir: Logdir, model: Model) -> None:
        self._p, self._logdir, self._model = p, logdir, model
        self._latest: dict[str | None, Model] = {}
        self._task_name = None  # Of the task that has two languages.
        if guard := guard_job(p):
            name, jobs = guard.task_name or MAIN, (guard, guard._replace(dataset="dev"))
            has_key = gives_way(params_of_task(p, name).input, "language")
            if has_key and len({_language_to_decode(p, job) for job in jobs}) > 1:
                self._task_name = name

    def model_for(self, job: ScoringJob) -> Model:
        model = self._model.of_task(name := job.task_name or MAIN)
        if name != self._task_name or job.kind != "decoder":
            return model
        if (language := _language_to_decode(self._p, job)) not in self._latest:
            p = params_of_task(self._p, name).input.Set(language=language)
            model = copy.copy(model)  # It shares the task, and so the weights.
            vars(model).pop("audio_decoder", None)
            try:
                model.input = p.Instantiate(assets_of_task(self._logdir.assets(), name))
                model.vocabulary = model.input.make_vocabulary()
                _ = model.audio_decoder
            except UserError as error:
                key = "train.guard_language" if job.dataset == "guard" else "input.language"
                raise UserError(f"{key}: {error}") from None
            self._latest = {language: model}
        return self._latest[language]
