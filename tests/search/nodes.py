"""A loopback `ray.cluster_utils.Cluster` in a process of its own, changed through its input."""

import json
import os
import sys
from pathlib import Path

from ray.cluster_utils import Cluster

# Without these, Ray listens on every interface and calls cloud metadata addresses.
assert os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0"
assert (Path.home() / "ray_bootstrap_config.yaml").exists()

HEAD = {
    "include_dashboard": False,
    "include_log_monitor": False,
    "_system_config": {
        "enable_worker_prestart": False,
        "prestart_worker_first_driver": False,
        "worker_niceness": 0,
        "health_check_initial_delay_ms": 0,
        "health_check_period_ms": 500,
    },
}

cluster, nodes = Cluster(), {}
for line in sys.stdin:
    request = json.loads(line)
    if isinstance(request, str):
        cluster.remove_node(nodes.pop(request), allow_graceful=False)
        print("removed", flush=True)
    else:
        node = cluster.add_node(**request, **({} if nodes else HEAD))
        nodes[node.node_id] = node
        print(node.node_id, cluster.address, flush=True)
cluster.shutdown()
