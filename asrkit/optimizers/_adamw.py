"""The default update rule."""

from collections.abc import Mapping

import tensorflow as tf

from asrkit.core._optimization import UpdateRule
from asrkit.hyperparams import Define


class AdamW(UpdateRule):
    """Adam (Kingma and Ba 2015). Its decoupled weight decay is the trainer's, as for every rule."""

    class Params(UpdateRule.Params):
        betas: tuple[float, float] = Define(
            (0.9, 0.98), "The decay of the first and second moments.", at_least=0, at_most=0.999999
        )
        epsilon: float = Define(1e-9, "Added to the root of the second moment.", at_least=1e-30)

    p: Params

    def __init__(self, p: Params) -> None:
        super().__init__(p)
        self._scalars: dict[str, tf.Tensor] = {}
        self._scalars_are_for: object = None

    def slots(self, weight: tf.Variable) -> dict[str, tf.Tensor]:
        return {"adam_first": tf.zeros(weight.shape), "adam_second": tf.zeros(weight.shape)}

    def update(
        self,
        weight: tf.Variable,
        gradient: tf.Tensor,
        slots: Mapping[str, tf.Variable],
        rate: tf.Tensor,
        step: tf.Tensor,
    ) -> None:
        tf.raw_ops.ResourceApplyAdam(
            var=weight.handle,
            m=slots["adam_first"].handle,
            v=slots["adam_second"].handle,
            lr=rate,
            grad=gradient,
            use_locking=True,  # Asynchronous workers update at the same time.
            **self._scalar_inputs(step),
        )

    def _scalar_inputs(self, step: tf.Tensor) -> dict[str, tf.Tensor]:
        """Returns the inputs that all weights share. Making them once shortens the tracing."""
        key = (tf.compat.v1.get_default_graph(), step.ref())
        if self._scalars_are_for != key:
            beta1, beta2, epsilon = map(tf.constant, (*self.p.betas, self.p.epsilon))
            self._scalars = {"beta1": beta1, "beta2": beta2, "epsilon": epsilon}
            self._scalars |= {"beta1_power": beta1**step, "beta2_power": beta2**step}
            self._scalars_are_for = key
        return self._scalars
