"""Fine-tuning wav2vec2 on two replicas, which needs a process of its own."""

import numpy as np
import pytest

from support import hub_models
from support.corpora import finish, metrics, start


@pytest.mark.parametrize(
    ("both", "replicas_only"),
    [
        ("", ""),
        pytest.param(
            "train.freeze_steps:0;train.xla:True",
            "task.encoder.recompute:True",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_replicas_and_xla_give_the_same_losses(trainer, tmp_path, both, replicas_only):
    folder = hub_models.write(tmp_path / "m", num_hidden_layers=1)
    plain = f"task.encoder.dropout:0;task.encoder.time_mask_share:0;input.max_shapes:1;{both}"
    hub_models.fine_tune(trainer, tmp_path, folder, plain)
    flags = [
        f"--model_params_file_override={tmp_path}/run/control/params.txt",
        f"--model_params_override={replicas_only}",
        f"--data_dir={tmp_path}/run-corpus",
        f"--logdir={tmp_path}/two",
    ]
    finish(start("trainer", "--model=custom.Wav2Vec2", "--worker_cpus=2", "--job=trainer", *flags))
    one, two = ([line["loss"] for line in metrics(tmp_path / each)] for each in ("run", "two"))
    np.testing.assert_allclose(one, two, rtol=1e-4)
