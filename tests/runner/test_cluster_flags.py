import json

import pytest
import tensorflow as tf

from asrkit import UserError
from asrkit.runner.cluster._devices import choose_devices
from asrkit.runner.cluster._spec import Cluster, find_cluster
from asrkit.runner.config._jobs import default_jobs

SLURM = {
    "SLURM_JOB_ID": "7501",
    "SLURM_STEP_NUM_TASKS": "9",
    "SLURM_STEP_NODELIST": "a[09-10,12],login",
    "SLURM_STEP_TASKS_PER_NODE": "2(x3),3",
    "SLURM_PROCID": "3",
}


def tf_config(role, index, **cluster):
    return {"TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": role, "index": index}})}


def test_the_flag_wins_over_tf_config_which_wins_over_slurm():
    both = SLURM | tf_config("worker", 0, chief=["c:1"], worker=["w:1"])
    assert find_cluster("worker=a:1, [::1]:2@ps=p:3", 1, False, "async", both) == Cluster(
        ("a:1", "[::1]:2"), ("p:3",), "worker", 1
    )
    assert find_cluster(None, None, False, "sync", both) == Cluster(("c:1", "w:1"), (), "worker", 1)


@pytest.mark.parametrize(
    ("spec", "environment"),
    [("worker=a:1", {}), (None, {"TF_CONFIG": "{}"}), (None, {"SLURM_NTASKS": "4"})],
)
def test_one_worker_or_a_batch_script_without_srun_is_no_cluster(spec, environment):
    assert find_cluster(spec, 0, False, "sync", environment) is None


def test_slurm_is_read_as_tensorflow_reads_it(monkeypatch):
    for name, value in SLURM.items():
        monkeypatch.setenv(name, value)
    resolver = tf.distribute.cluster_resolver.SlurmClusterResolver(
        port_base=20016, gpus_per_node=6, gpus_per_task=1, auto_set_gpu=False
    )
    expected = tuple(resolver.cluster_spec().job_tasks("worker"))

    assert find_cluster(None, None, False, "sync", SLURM) == Cluster(
        expected, (), "worker", 3, shares_gpus=True
    )
    assert find_cluster(None, None, False, "async", SLURM) == Cluster(
        expected[1:], expected[:1], "worker", 2, shares_gpus=True
    )


def slurm_tasks(nodes_by_rank, mode="sync", **more):
    """Returns each task's node and cluster, for a job on the nodes a and b."""
    counts = ",".join(str(nodes_by_rank.count(node)) for node in "ab")
    job = SLURM | {"SLURM_STEP_NODELIST": "a,b", "SLURM_STEP_TASKS_PER_NODE": counts} | more
    for rank, node in enumerate(nodes_by_rank):
        own = {"PROCID": rank, "NODEID": "ab".index(node)}
        own["LOCALID"] = nodes_by_rank[:rank].count(node)
        environment = job | {f"SLURM_{name}": str(value) for name, value in own.items()}
        yield node, find_cluster(None, None, False, mode, environment)


@pytest.mark.parametrize("nodes_by_rank", ["aabb", "abab", "bbab", "aabbab"])
def test_every_distribution_gives_each_task_its_own_address_on_its_own_node(nodes_by_rank):
    nodes, clusters = zip(*slurm_tasks(nodes_by_rank), strict=True)
    assert tuple(each.address[0] for each in clusters) == nodes
    assert sorted(each.task for each in clusters) == list(range(len(nodes)))


@pytest.mark.parametrize(
    ("visible", "more", "expected"),
    [
        ("01", {}, "0 0 1 1"),
        ("0123", {}, "01 01 23 23"),
        ("0", {}, "0 0 0 0"),
        ("01", {"SLURM_GPUS_PER_TASK": "2"}, "01 01 01 01"),
        ("01", {"SLURM_TRES_PER_TASK": "cpu=4,gres/gpu=2"}, "01 01 01 01"),
        ("01", {"SLURM_TRES_PER_TASK": "cpu=4"}, "0 0 1 1"),
        ("01", {"SLURM_GPUS_PER_TASK": "1", "SLURM_GPU_BIND": "none"}, "0 0 1 1"),
    ],
)
def test_the_tasks_of_a_node_divide_its_gpus_unless_slurm_has(visible, more, expected):
    found = ("".join(cluster.own_gpus(visible)) for _, cluster in slurm_tasks("abab", **more))
    assert " ".join(found) == expected


def test_a_parameter_server_takes_no_share_of_the_gpus():
    _, *workers = (cluster.own_gpus("01") for _, cluster in slurm_tasks("aaabb", "async"))
    assert workers == [["0"], ["1"], ["0"], ["1"]]


@pytest.mark.parametrize(("role", "task"), [("master", 0), ("worker", 1)])
def test_a_master_is_the_chief(role, task):
    environment = tf_config(role, 0, master=["m:1"], worker=["w:1"])
    found = find_cluster(None, None, False, "sync", environment)
    assert found == Cluster(("m:1", "w:1"), (), "worker", task)


def test_the_first_worker_scores_unless_there_is_an_evaluator():
    def jobs(role, index, **more):
        environment = tf_config(role, index, worker=["a:1", "b:1"], **more)
        found = default_jobs(find_cluster(None, None, False, "sync", environment))
        return found.trainer, found.controller, len(found.following)

    assert [jobs("worker", 0), jobs("worker", 1)] == [(True, True, 2), (True, False, 0)]
    assert jobs("worker", 0, evaluator=["e:1"]) == (True, False, 0)
    assert jobs("evaluator", 0, evaluator=["e:1"]) == (False, True, 2)


@pytest.mark.parametrize(
    ("spec", "task", "mode", "environment", "message"),
    [
        ("a:1,b:1", 0, "sync", {}, "must look like worker="),
        ("wroker=a:1", 0, "sync", {}, "Did you mean worker?"),
        ("worker=a", 0, "sync", {}, "'a' is not host:port"),
        ("worker=a:70000", 0, "sync", {}, "is not host:port"),
        ("worker=a:1,", 0, "sync", {}, "'' is not host:port"),
        ("worker=a:1@ps=a:1", 0, "async", {}, "a:1 twice"),
        ("worker=a:1,b:1", 2, "sync", {}, "worker 2, but --cluster_spec lists 2"),
        ("worker=a:1,b:1", 0, "async", {}, "needs a ps"),
        ("worker=a:1@ps=b:1", 0, "sync", {}, "only --mode=async"),
        ("ps=b:1", 0, "async", {}, "no worker"),
        (None, 1, "sync", {}, "--task=1 needs a cluster"),
        (None, None, "async", {}, "--mode=async needs a cluster"),
        (None, None, "sync", {"TF_CONFIG": "{'cluster'"}, "TF_CONFIG must look like"),
        (None, None, "sync", {"TF_CONFIG": '{"cluster": {"worker": [1]}}'}, "must look like"),
        (None, None, "sync", tf_config("boss", 0, worker=["a:1"]), "no task type 'boss'"),
        (None, None, "sync", {"SLURM_STEP_NUM_TASKS": "2"}, "SLURM_STEP_NODELIST"),
    ],
)
def test_a_wrong_cluster_is_explained(spec, task, mode, environment, message):
    with pytest.raises(UserError, match=message):
        find_cluster(spec, task, False, mode, environment)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ((None, 99, None, None), "--worker_gpus=99, but TensorFlow sees"),
        ((None, None, None, "local"), "no TPU support"),
        (("gpu", None, 2, None), "different kinds"),
        (("gpu", 0, None, None), "different kinds"),
        (("cpu", None, None, "local"), "different kinds"),
    ],
)
def test_a_device_that_is_not_there_is_an_error(flags, message):
    with pytest.raises(UserError, match=message):
        choose_devices(*flags)


def test_an_overwritten_tpu_package_is_noticed(tmp_path, monkeypatch):
    (info := tmp_path / "tensorflow_tpu-2.20.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: tensorflow_tpu\nVersion: 2.20.0\n")
    (info / "RECORD").write_text("libtensorflow_cc.so.2,,3\n")
    monkeypatch.syspath_prepend(tmp_path)

    (tmp_path / "libtensorflow_cc.so.2").write_text("tpu")
    assert choose_devices(None, None, None, "local").kind == "TPU"  # It connects to nothing yet.
    (tmp_path / "libtensorflow_cc.so.2").write_text("ordinary")
    with pytest.raises(UserError, match=r"--no-deps tensorflow-tpu==2\.20\.0"):
        choose_devices(None, None, None, "local")
