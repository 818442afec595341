"""Holds two Ray nodes on loopback until its input ends. Prints what a driver needs to join."""

import json
import os
import sys

from glyphline.core.ray_cluster import private_node

with private_node():
    from ray.cluster_utils import Cluster

    node = {"num_cpus": 1, "object_store_memory": 10**8}
    cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
    cluster.add_node(**node)
    variables = {name: value for name, value in os.environ.items() if name.startswith("RAY_")}
    logs = cluster.head_node.get_logs_dir_path()
    print(json.dumps([cluster.address, variables, logs]), flush=True)
    sys.stdin.read()
    cluster.shutdown()
