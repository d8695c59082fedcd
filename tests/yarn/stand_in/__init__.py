"""A one-node stand-in for YARN, on which skein's own driver and application master run unchanged.

skein's master listens on every interface. So the stand-in lives in a network namespace that has only
loopback, and commands reach it through `StandIn.start` and `StandIn.run`.
"""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

CACHE = Path(os.environ.get("DXGB_YARN_CACHE", Path.home() / ".cache/dxgb-yarn"))
JDK = CACHE / "jdk"  # the default Java may be too new for this Hadoop
_ISOLATED = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def what_is_missing():
    """Why the stand-in cannot run here, or None."""
    for program in ("unshare", "nsenter", "ip"):
        if not shutil.which(program):
            return f"the YARN stand-in needs {program}: run make install-yarn"
    if not (JDK / "bin/javac").exists():
        return f"there is no JDK at {JDK}: run make install-yarn"
    if not (CACHE / "jars").is_dir():
        return f"Hadoop's jars are not in {CACHE}: run make install-yarn"
    if subprocess.run([*_ISOLATED, "true"], capture_output=True).returncode:
        return "the YARN stand-in needs a network namespace, and this user may not make one"
    return None


@dataclass(frozen=True)
class StandIn:
    root: Path
    pid: int
    env: dict

    def start(self, *command, env=None, **options):
        inside = ["nsenter", f"--target={self.pid}", "--user", "--net", "--preserve-credentials"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([*inside, *map(str, command)], env=self.env | (env or {}), **pipes | options)

    def run(self, *command, **options):
        with self.start(*command, **options) as process:
            try:
                out, err = process.communicate()
            finally:
                process.kill()
        return subprocess.CompletedProcess(command, process.returncode, out, err)

    def containers(self):
        """The folders of containers whose application has not been cleared away."""
        return sorted(self.root.glob("local/*/container_*"))


@contextmanager
def stand_in(root):
    """`root` is an empty folder."""
    classpath = ":".join(map(str, [root / "conf", root / "classes", *sorted((CACHE / "jars").glob("*.jar"))]))
    env = _install_hadoop(root, classpath)
    sources = Path(__file__).parent.glob("*.java")
    compile_ = ["javac", "-proc:none", "-cp", classpath, "-d", root / "classes", *sources]
    subprocess.run(compile_, env=env, check=True)
    command = [*_ISOLATED, "java", "-Xmx256m", "-cp", classpath, "MiniYarn", root]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    # Leaving this block closes the stand-in's input, so it kills its containers and exits.
    with (
        (root / "stand-in.log").open("w") as log,
        subprocess.Popen(command, env=env, stderr=log, **pipes) as process,
    ):
        ports = process.stdout.readline().split()
        if not ports:
            raise RuntimeError((root / "stand-in.log").read_text())
        _configure_yarn(root, *ports)
        yield StandIn(root, process.pid, env)


def _install_hadoop(root, classpath):
    """Lay out what a Hadoop installation shows its users, and return their environment."""
    for folder in ("conf", "bin", "home", "dfs/user", "dfs/logs"):
        (root / folder).mkdir(parents=True)
    # skein fails on file:///. viewfs counts as another file system, so files are really uploaded.
    write_site(
        root / "conf/core-site.xml",
        {
            "fs.defaultFS": "viewfs://mini/",
            "fs.viewfs.mounttable.mini.link./user": f"file://{root}/dfs/user",
            "hadoop.tmp.dir": root / "tmp",
        },
    )
    _configure_yarn(root, 0, 0)
    # Without this, the application master logs nothing.
    (root / "conf/log4j2.component.properties").write_text("log4j1.compatibility=true\n")
    for name in ("yarn", "hadoop"):
        (root / "bin" / name).write_text(
            f"""#!/bin/sh
            case $1 in
                classpath) echo '{classpath}' ;;
                logs) shift; exec java -cp '{classpath}' org.apache.hadoop.yarn.client.cli.LogsCLI "$@" ;;
                *) exit 1 ;;
            esac"""
        )
        (root / "bin" / name).chmod(0o755)
    return os.environ | {
        "PATH": f"{root}/bin:{JDK}/bin:{Path(sys.executable).parent}:{os.environ['PATH']}",
        "JAVA_HOME": str(JDK),
        # Short-lived JVMs start faster without the optimising compiler.
        "JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC "
        f"-Djdk.net.hosts.file={_write_hosts(root)}",
        "HADOOP_CONF_DIR": f"{root}/conf",
        "HADOOP_COMMON_HOME": str(root),
    }


def _write_hosts(root):
    """Java looks this machine up by name, and its real address is not in the namespace."""
    (root / "hosts").write_text(f"127.0.0.1 localhost {os.uname().nodename}\n")
    return root / "hosts"


def _configure_yarn(root, client_port, scheduler_port):
    write_site(
        root / "conf/yarn-site.xml",
        {
            "yarn.resourcemanager.hostname": "127.0.0.1",
            "yarn.resourcemanager.address": f"127.0.0.1:{client_port}",
            "yarn.resourcemanager.scheduler.address": f"127.0.0.1:{scheduler_port}",
            "yarn.am.liveness-monitor.expiry-interval-ms": 1000,  # the master's heartbeat is half of this
            "yarn.log-aggregation-enable": "true",
            "yarn.nodemanager.remote-app-log-dir": f"file://{root}/dfs/logs",
            "yarn.application.classpath": f"{root}/conf,{CACHE}/jars/*",
        },
    )


def write_site(path, settings):
    rows = [
        f"<property><name>{key}</name><value>{value}</value></property>" for key, value in settings.items()
    ]
    path.write_text(f"<configuration>{''.join(rows)}</configuration>")
