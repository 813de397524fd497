"""One small model that has really learned, trained once for all tests and all pytest workers."""

import fcntl
import os
import shutil

from asrkit.cli import _trainer

MODEL = "--model=demo.ConformerStreaming"
STEPS = 700
STRINGS_PER_VOICE = 5  # In Dev and Test.
SETTINGS = (
    f"train.max_steps:{STEPS};train.cosine_steps:{STEPS};train.save_interval_steps:{STEPS};"
    "train.warmup_steps:40;train.learning_rate:1.2e-2;train.muon_weights:('encoder.', 'heads.');"
    "train.average_decay:0.97;train.summary_interval_steps:100;train.data.strings_per_voice:10;"
    f"dev.strings_per_voice:{STRINGS_PER_VOICE};test.strings_per_voice:{STRINGS_PER_VOICE};"
    "input.batch_seconds:20;input.speeds:(1.0,);"
    "task.encoder.num_blocks:1;task.encoder.subsampling_channels:8;task.encoder.kernel_size:15;"
    "task.encoder.feed_forward_ratio:2;"
    "task.heads:{'ctc': 'CtcHead', 'transducer': 'TransducerHead', 'attention': 'TransformerHead'};"
    "task.heads.transducer.dim:32;task.heads.attention.dim:32;task.heads.attention.num_blocks:1;"
    "task.heads.attention.feed_forward_ratio:1;task.heads.attention.weight:0.3;task.decode_with:ctc"
)


def copy_of_run(tmp_path_factory):
    """Returns the caller's own copy of the logdir: a streaming model with all three heads."""
    top = tmp_path_factory.getbasetemp()
    top = top.parent if "PYTEST_XDIST_WORKER" in os.environ else top
    logdir, done = top / "shared_run", top / "shared_run.done"
    with (top / "shared_run.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not done.exists():
            flags = [MODEL, f"--logdir={logdir}", f"--model_params_override={SETTINGS}"]
            assert _trainer.main(flags) == 0
            done.touch()
    return shutil.copytree(logdir, tmp_path_factory.mktemp("copy") / "run")
