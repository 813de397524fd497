"""Clusters whose environment names a web proxy, or whose addresses lead somewhere else."""

import socketserver
import threading

import pytest

from support.clusters import cluster_spec, failure, free_addresses, saved
from support.corpora import finish

_VARIABLES = ("https_proxy", "http_proxy", "grpc_proxy", "HTTPS_PROXY", "HTTP_PROXY")


def test_workers_train_with_a_proxy_set(launch, tmp_path):
    (closed,) = free_addresses(1)
    variables = dict.fromkeys(_VARIABLES, f"http://{closed}") | {"no_proxy": "", "NO_PROXY": ""}
    spec = cluster_spec()[0].replace("localhost", "127.0.0.1", 1)
    flags = ("train.max_steps:1", spec, "--job=worker")
    for worker in [launch(tmp_path, *flags, f"--task={n}", variables=variables) for n in (0, 1)]:
        finish(worker)
    assert saved(tmp_path) == 1


@pytest.mark.slow
def test_a_port_that_answers_but_is_no_worker_ends_the_wait(launch, tmp_path):
    class Greeter(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.recv(100)
            self.request.sendall(b"220 hello\r\n")

    with socketserver.TCPServer(("127.0.0.1", 0), Greeter) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        spec = f"--cluster_spec=worker=localhost:{server.server_address[1]},{free_addresses(1)[0]}"
        message = failure(launch(tmp_path, "train.peer_seconds:1", spec, "--task=1"))
        server.shutdown()
    assert "has not got through in 1 s (train.peer_seconds)" in message
