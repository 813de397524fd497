"""The choice of GPUs, with stand-ins for the cards, their driver and TensorFlow's list of them."""

import subprocess

import pytest
import tensorflow as tf

from asrkit import UserError
from asrkit._base import nvidia
from asrkit.core._gpus import choose_for_inference
from asrkit.runner.cluster._devices import choose_devices, communication_for
from asrkit.runner.cluster._spec import Cluster

DRIVER = """
#include <stdlib.h>
extern "C" int cuInit(unsigned) { return atoi(getenv("STATUS")); }
extern "C" int cuGetErrorString(int, const char** words) { *words = "a mismatch"; return 0; }
"""


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    file = tmp_path_factory.mktemp("driver") / "driver.so"
    command = ["c++", "-shared", "-fPIC", "-xc++", "-", "-o", file]
    subprocess.run(command, input=DRIVER, text=True, check=True)
    return file


@pytest.fixture
def machine(driver, tmp_path, monkeypatch):
    """Gives the machine a PCI device, and a driver that starts with this status, or none."""

    def set_up(status, vendor="0x10de", kind="0x030200"):
        (card := tmp_path / "0000:01:00.0").mkdir()
        (card / "vendor").write_text(f"{vendor}\n")
        (card / "class").write_text(f"{kind}\n")
        monkeypatch.setattr(nvidia, "_PCI_DEVICES", tmp_path)
        monkeypatch.setattr(nvidia, "_DRIVER", f"{driver}{'.absent' * (status is None)}")
        monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: [])
        monkeypatch.setenv("STATUS", str(status))
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    return set_up


@pytest.mark.parametrize(
    ("status", "cause"),
    [(None, "cannot be loaded"), (803, r"a mismatch \(CUDA error 803"), (0, r"extra \[gpu\]")],
)
def test_an_unusable_card_stops_training_and_warns_inference(machine, status, cause, caplog):
    machine(status)
    with pytest.raises(UserError, match=f"NVIDIA GPU, but .*{cause}.*--run_locally=cpu"):
        choose_devices(None, None, None, None)
    with pytest.raises(UserError, match=cause):
        choose_for_inference("gpu", True)
    assert choose_devices("cpu", None, None, None).kind == "CPU"
    assert choose_for_inference("cpu", True) == "the CPU"
    assert not caplog.text
    assert choose_for_inference(None, True) == "the CPU"
    assert "has an NVIDIA GPU, but" in caplog.text


@pytest.mark.parametrize(
    "hardware", [(100,), (None, "0x1002"), (None, "0x10de", "0x060400"), (34, "0x8086")]
)
def test_without_a_card_of_its_own_a_process_trains_on_the_cpu(machine, hardware):
    machine(*hardware)
    assert choose_devices(None, None, None, None).kind == "CPU"


def test_hiding_the_cards_asks_for_the_cpu(machine, monkeypatch):
    machine(803)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert choose_devices(None, None, None, None).kind == "CPU"


@pytest.fixture
def cards(monkeypatch):
    """Lists four GPUs. It returns those that are visible, and those whose memory grows."""
    visible, growing, config = list("abcd"), set(), tf.config
    monkeypatch.setattr(config, "list_physical_devices", lambda kind: list("abcd"))
    monkeypatch.setattr(config, "get_visible_devices", lambda kind: list(visible))
    monkeypatch.setattr(
        config, "set_visible_devices", lambda gpus, kind: visible.__setitem__(slice(None), gpus)
    )
    monkeypatch.setattr(config.experimental, "set_memory_growth", lambda gpu, _: growing.add(gpu))
    monkeypatch.setattr(config.experimental, "get_device_details", lambda x: {"device_name": x})
    return visible, growing


@pytest.mark.parametrize(
    ("device", "owns_process", "left", "place"),
    [
        (None, True, "a", "GPU:0 (a)"),
        (None, False, "abcd", "GPU:0 (a)"),
        ("cpu", False, "", "the CPU"),
    ],
)
def test_inference_takes_no_memory_in_advance(cards, device, owns_process, left, place):
    assert choose_for_inference(device, owns_process) == place
    assert cards == (list(left), set(left))


def test_a_slurm_task_trains_on_its_own_gpus_over_nccl(cards):
    cluster = Cluster(("n:1", "n:2", "m:1", "m:2"), (), "worker", 3, shares_gpus=True)
    devices = choose_devices(None, None, None, None, cluster)
    assert (devices.description, cards[0]) == ("GPU:0 (c), GPU:1 (d)", ["c", "d"])
    assert communication_for(devices).implementation.name == "NCCL"


@pytest.mark.parametrize(("name", "hosts"), [("my-pod", ""), ("local", "first,second")])
def test_a_tpu_of_other_hosts_is_refused_before_anything_is_asked(name, hosts, monkeypatch):
    monkeypatch.setattr("asrkit.runner.cluster._devices._require_tensorflow_for_tpus", lambda: None)
    monkeypatch.setenv("TPU_WORKER_HOSTNAMES", hosts)
    with pytest.raises(UserError, match="only on the TPU of this one host"):
        choose_devices(None, None, None, name)
