"""The commands in docker/ are ones that the trainer takes, and add up to a whole run."""

import shlex

import pytest
import yaml

from asrkit.cli import _trainer
from asrkit.runner.config._jobs import jobs_and_cluster
from support.corpora import ROOT


def compose():
    services = yaml.safe_load((ROOT / "docker/compose.yaml").read_text())["services"]
    return {host: shlex.split(service["command"]) for host, service in services.items()}


def kubernetes():
    commands = {}
    for each in yaml.safe_load_all((ROOT / "docker/kubernetes.yaml").read_text()):
        for index in range(each["spec"].get("completions", 1) if each["kind"] == "Job" else 0):
            pod = each["spec"]["template"]["spec"]
            host = f"{each['metadata']['name']}-{index}.{pod.get('subdomain')}"
            commands[host] = [
                a.replace("$(TASK)", str(index)) for a in pod["containers"][0]["args"]
            ]
    return commands


@pytest.mark.parametrize("commands", [compose, kubernetes])
def test_two_workers_are_where_the_cluster_says_and_another_job_scores(commands):
    roles, logdirs = [], set()
    for host, (program, *arguments) in commands().items():
        flags = _trainer._parser().parse_args(arguments)
        jobs, cluster = jobs_and_cluster(flags.job, flags.cluster_spec, flags.task, flags.mode)
        assert program == "trainer"
        assert cluster is None or cluster.address == f"{host}:2222"
        roles.append(cluster.describe() if cluster else (jobs.controller, len(jobs.following)))
        logdirs.add(flags.logdir)
    assert roles == ["worker 0 of 2", "worker 1 of 2", (True, 2)]
    assert len(logdirs) == 1
