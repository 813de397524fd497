"""Resolves the keys under `train` into a schedule, an update rule and a decay for each weight."""

import logging
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import tensorflow as tf

from asrkit._base.errors import UserError
from asrkit._base.user_code import user_code
from asrkit._store.model import count_parameters
from asrkit.core import TrainParams
from asrkit.core._optimization_contract import checked_rate, try_update
from asrkit.hyperparams._params import gives_way
from asrkit.optimizers import AdamW, Muon, Schedule, UpdateRule, Warmup, WeightGroup
from asrkit.optimizers._muon import is_muon_matrix
from asrkit.runner.train import _freezing
from asrkit.runner.train._patterns import matches, require_matches

_log = logging.getLogger(__name__)

_UNGROUPED = ""  # The name of the group that holds the weights outside `train.groups`.


class Treatment(NamedTuple):
    """How one weight is updated."""

    group: int  # Its position in `WeightGroups.rates`.
    rule: UpdateRule
    weight_decay: float
    starts_frozen: bool


class WeightGroups:
    """The trained weights of a whole model, each in one group. It holds no variable of its own."""

    def __init__(self, p: TrainParams, weights: Mapping[str, tf.Variable]) -> None:
        """Refuses what cannot be honoured, after trying each schedule and each chosen rule."""
        _check_muon_prefixes(p, weights)
        self._p, self._trained = p, _freezing.trained(p, weights)
        self._groups = {_UNGROUPED: WeightGroup.Params(), **dict(sorted(p.groups.items()))}
        self._group_of = _group_of_each_weight(p, weights)
        self._schedules = {name: self._make_schedule(name) for name in self._groups}
        self.treatments = dict(self._choose_treatments())
        for step in (1, p.max_steps):
            self.rates(step)

    def rates(self, step: int) -> dict[str, float]:
        """Returns each group's learning rate in a step, counted from 1, by its name as a metric."""
        return {
            f"learning_rate_{name}" if name else "learning_rate": checked_rate(schedule, step)
            for name, schedule in self._schedules.items()
        }

    def own_rules(self) -> dict[str, UpdateRule]:
        """Returns the rules that Params chose, by the name of one of their weights of each rank."""
        found = {
            (id(each.rule), self._trained[name].shape.rank): (name, each.rule)
            for name, each in self.treatments.items()
            if self._groups[self._group_of[name]].update_rule or self._p.update_rule
        }
        return dict(found.values())

    def log(self) -> None:
        """Logs the size of each group, and warns of the keys that others have made idle."""
        for name in self._p.groups:
            members = {k: v for k, v in self._trained.items() if self._group_of[k] == name}
            _log.info("The group %s has %s parameters", name, f"{count_parameters(members):,}")
        for keys, reason in self._idle_keys():
            _log.warning("%s: no effect, because %s", ", ".join(keys), reason)

    def _peak(self, name: str) -> tuple[str, float]:
        """Returns the key that sets a group's peak learning rate, and its value."""
        p, group, prefix = self._p, self._groups[name], f"train.groups.{name}"
        own_peak, run_peak = (each.schedule and each.schedule.peak for each in (group, p))
        if own_peak is not None and group.learning_rate is not None:
            raise UserError(f"{prefix}.learning_rate and .schedule.peak are both set. Keep one.")
        choices = {
            f"{prefix}.schedule.peak": own_peak,
            f"{prefix}.learning_rate": group.learning_rate,
            "train.schedule.peak": run_peak,
            "train.learning_rate": p.learning_rate,
        }
        return next((key, value) for key, value in choices.items() if isinstance(value, float))

    def _make_schedule(self, name: str, scale: float = 1.0) -> Schedule:
        """Builds a group's schedule, with its peak multiplied by `scale`."""
        p = self._p
        default = Warmup.Params(
            warmup_steps=p.warmup_steps, decay=p.decay, cosine_steps=p.cosine_steps
        )
        chosen = self._groups[name].schedule or p.schedule or default
        if (relative := _relative_rate(self._groups[name])) is not None:
            scale *= relative
        with user_code("building a learning-rate schedule"):
            return chosen.Copy().Set(peak=scale * self._peak(name)[1]).Instantiate()

    def _choose_treatments(self) -> Iterator[tuple[str, Treatment]]:
        """Yields each trained weight's name and treatment. A chosen rule is tried on each shape."""
        p, positions = self._p, {name: at for at, name in enumerate(self._groups)}
        adam_params = AdamW.Params(betas=p.adam_betas, epsilon=p.adam_epsilon)
        adam, muon = adam_params.Instantiate(), Muon.Params().Instantiate()
        with user_code("building an update rule"):
            chosen = {
                name: rule_params.Instantiate()
                for name, group in self._groups.items()
                if (rule_params := group.update_rule or p.update_rule)
            }
        tried = set()
        for name, weight in self._trained.items():
            group = self._group_of[name]
            if (rule := chosen.get(group)) is None:
                rule = muon if name.startswith(p.muon_weights) and is_muon_matrix(weight) else adam
            elif (case := (group, tuple(weight.shape), weight.dtype)) not in tried:
                tried.add(case)
                try_update(rule, name, weight)
            decay = self._groups[group].weight_decay
            decay = p.weight_decay if decay is None else decay
            decay = decay if weight.shape.rank > 1 else 0.0
            yield name, Treatment(positions[group], rule, decay, _freezing.starts_frozen(p, name))

    def _idle_keys(self) -> Iterator[tuple[list[str], str]]:
        """Yields keys that reach no weight, with the reason.

        A recipe may have set them before a user chose a schedule or a rule, so they are no error.
        """
        p, names = self._p, sorted(set(self._group_of.values()))
        groups = [self._groups[name] for name in names]
        every_group = "every weight is in a group with its own"

        peak_keys = {self._peak(name)[0] for name in names}
        if p.schedule and p.schedule.peak is not None:
            yield ["train.learning_rate"], "train.schedule.peak is set"
        if (run_key := self._peak(_UNGROUPED)[0]) not in peak_keys:
            yield [run_key], f"{every_group} learning rate"
        for key in sorted(peak_keys - {self._peak(n)[0] for n in names if self._uses_peak(n)}):
            yield [key], "the schedule's rate does not depend on self.p.peak"

        shape_keys = ["train.warmup_steps", "train.decay", "train.cosine_steps"]
        if p.schedule:
            yield shape_keys, "train.schedule is set"
        if all(group.schedule for group in groups):
            yield ["train.schedule"] if p.schedule else shape_keys, f"{every_group} schedule"

        rule_keys = ["train.adam_betas", "train.adam_epsilon"]
        rule_keys += ["train.muon_weights"] if p.muon_weights else []
        if p.update_rule:
            yield rule_keys, "train.update_rule is set"
        if all(group.update_rule for group in groups):
            yield ["train.update_rule"] if p.update_rule else rule_keys, f"{every_group} rule"
        elif p.muon_weights and not p.update_rule:
            covered = [self._group_of[k] for k in self._trained if k.startswith(p.muon_weights)]
            if covered and all(self._groups[name].update_rule for name in covered):
                yield ["train.muon_weights"], "those weights are in groups with their own rule"

        if p.weight_decay and all(group.weight_decay is not None for group in groups):
            yield ["train.weight_decay"], f"{every_group} decay"

    def _uses_peak(self, name: str) -> bool:
        """Returns False if a group's schedule is seen to give the same rates at half the peak."""
        steps = {max(self._p.max_steps >> shift, 1) for shift in range(32)}
        usual, halved = (
            [checked_rate(schedule, step) for step in steps]
            for schedule in (self._schedules[name], self._make_schedule(name, scale=0.5))
        )
        return usual != halved or not (any(usual) and self._peak(name)[1])


def _relative_rate(group: WeightGroup.Params) -> float | None:
    return group.relative_rate if gives_way(group, "relative_rate") else None


def _group_of_each_weight(p: TrainParams, weights: Mapping[str, tf.Variable]) -> dict[str, str]:
    """Returns the name of each trained weight's group. Refuses empty and overlapping groups."""
    group_of = dict.fromkeys(_freezing.trained(p, weights), _UNGROUPED)
    for group_name, group in sorted(p.groups.items()):
        key = f"train.groups.{group_name}"
        require_matches(f"{key}.weights", group.weights, weights)
        require_matches(f"{key}.exclude", group.exclude, weights)
        members = [
            name
            for name in group_of
            if matches(name, group.weights) and not matches(name, group.exclude)
        ]
        if not members and not (group.weights and _relative_rate(group) is not None):
            raise UserError(
                f"{key} has no weight to train. Give {key}.weights a pattern for weights that are "
                "neither frozen nor excluded."
            )
        for name in members:
            if other := group_of[name]:
                raise UserError(
                    f"{name} is in both train.groups.{other} and {key}. Leave it out of one, with "
                    "that group's `exclude`."
                )
            group_of[name] = group_name
    return group_of


def _check_muon_prefixes(p: TrainParams, weights: Mapping[str, tf.Variable]) -> None:
    for prefix in p.muon_weights:
        if not any(name.startswith(prefix) for name in weights):
            starts = ", ".join(sorted({name.split(".")[0] for name in weights}))
            raise UserError(
                f"train.muon_weights has {prefix!r}, but no weight's name starts with that. "
                f"They start with: {starts}"
            )
