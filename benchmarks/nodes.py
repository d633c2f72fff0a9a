"""A real Ray cluster of several nodes on this machine, bound to 127.0.0.1. The tests use it too."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from unittest import mock

import psutil

from camloom.cluster.connection import on_loopback


class Nodes:
    def __init__(self, cluster: Any) -> None:
        self._cluster, self.address = cluster, cluster.address

    def add(self) -> Any:
        with on_loopback():
            return self._cluster.add_node(num_cpus=1)

    @staticmethod
    def processes(node: Any) -> list[psutil.Process]:
        raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
        return [raylet, *raylet.children(recursive=True)]

    def remove(self, node: Any) -> None:
        """All at once, and without a word to the others."""
        for process in self.processes(node):
            with suppress(psutil.Error):
                process.kill()
        self._cluster.remove_node(node, allow_graceful=False)


@contextmanager
def head_node() -> Iterator[Nodes]:
    from ray.cluster_utils import Cluster

    with (
        tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as folder,
        mock.patch.dict(os.environ, RAY_TMPDIR=folder),  # Ray notes the cluster's address there too
    ):
        with on_loopback():
            cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 1, "include_dashboard": False})
        try:
            yield Nodes(cluster)
        finally:
            cluster.shutdown()
