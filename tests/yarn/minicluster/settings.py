"""The minicluster's configuration. What is not named here, such as the memory limits, is Hadoop's default."""

NODES = ("127.0.0.2", "127.0.0.3", "127.0.0.4")
_QUEUES = "yarn.scheduler.capacity.root"


def site_files(root, jars):
    """The settings of each file in Hadoop's configuration folder."""
    node = "${yarn.nodemanager.hostname}"
    for_containers = [root / "conf", *(jar for jar in jars if "minicluster" not in jar.name)]
    return {
        "core-site.xml": {"fs.defaultFS": "hdfs://localhost:8020", "hadoop.tmp.dir": root / "data"},
        "launcher-site.xml": {"fs.AbstractFileSystem.file.impl": "Launcher$LocalDisk"},
        "hdfs-site.xml": {"dfs.replication": 1},
        "yarn-site.xml": {
            "yarn.application.classpath": ",".join(map(str, for_containers)),
            "yarn.log-aggregation-enable": "true",
            "yarn.resourcemanager.hostname": "localhost",
            "yarn.nodemanager.address": f"{node}:8041",
            "yarn.nodemanager.local-dirs": f"{root}/nodes/{node}/local",
            "yarn.nodemanager.log-dirs": f"{root}/nodes/{node}/logs",
            # A laptop's disk is often fuller than the 90% at which a node stops taking containers.
            "yarn.nodemanager.disk-health-checker.max-disk-utilization-per-disk-percentage": 100,
            # Left on, as by default, it leaves both memory checks to cgroups, even on a node that has none.
            "yarn.nodemanager.resource.memory.enforced": "false",
            # These only shorten waits.
            "yarn.resourcemanager.nodemanagers.heartbeat-interval-ms": 200,
            "yarn.nodemanager.resource-monitor.interval-ms": 1000,
        },
        # Of the nodes' 24 GiB, `small` has room for a driver and one worker, of the default sizes.
        "capacity-scheduler.xml": {
            # One container at a time, so that they spread over the nodes.
            "yarn.scheduler.capacity.per-node-heartbeat.multiple-assignments-enabled": "false",
            f"{_QUEUES}.queues": "default,small",
            f"{_QUEUES}.default.capacity": 84,
            f"{_QUEUES}.default.maximum-am-resource-percent": 0.5,
            f"{_QUEUES}.small.capacity": 16,
            f"{_QUEUES}.small.maximum-capacity": 17,
            f"{_QUEUES}.small.user-limit-factor": 2,
            f"{_QUEUES}.small.maximum-allocation-mb": 2048,
        },
    }


def write_site(path, settings):
    rows = [
        f"<property><name>{key}</name><value>{value}</value></property>" for key, value in settings.items()
    ]
    path.write_text("\n".join(["<configuration>", *rows, "</configuration>\n"]))
