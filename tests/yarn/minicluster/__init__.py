"""Apache Hadoop on one machine: a NameNode, a DataNode, a ResourceManager and three NodeManagers.

Hadoop and skein's master listen on every interface. So the cluster lives in a network namespace that has only
loopback, and commands reach it through `Minicluster.start` and `Minicluster.run`.
"""

import os
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from tests.yarn.minicluster import kerberos
from tests.yarn.minicluster.settings import NODES, site_files, write_site

CACHE = Path(os.environ.get("DXGB_YARN_CACHE", Path.home() / ".cache/dxgb-yarn"))
JDK = CACHE / "jdk"  # the default Java may be too new for Hadoop
JARS = CACHE / "jars"
_ISOLATED = [
    *("unshare", "--map-root-user", "--net", "--uts", "--mount"),
    *("sh", "-c", 'ip link set lo up && hostname localhost && exec "$@"', "sh"),
]
_QUICK_START = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"  # never for containers, whose JVMs are under test
_TOOLS = {
    "logs": "org.apache.hadoop.yarn.client.cli.LogsCLI",
    "fs": "org.apache.hadoop.fs.FsShell",
}
_LOGGING = """\
log4j.rootLogger=${level},console
log4j.appender.console=org.apache.log4j.ConsoleAppender
log4j.appender.console.target=System.err
log4j.appender.console.layout=org.apache.log4j.PatternLayout
log4j.appender.console.layout.ConversionPattern=%d %p %c{1}: %m%n
level=INFO
"""


def what_is_missing():
    """Why the minicluster cannot run here, or None."""
    for program in ("unshare", "nsenter", "ip"):
        if not shutil.which(program):
            return f"the minicluster needs {program}: run make install-yarn"
    if not (JDK / "bin/javac").exists():
        return f"there is no JDK at {JDK}: run make install-yarn"
    if not any(JARS.glob("hadoop-client-minicluster-*.jar")):
        return f"Hadoop's jars are not in {CACHE}: run make install-yarn"
    if subprocess.run([*_ISOLATED, "true"], capture_output=True).returncode:
        return "the minicluster needs a network namespace, and this user may not make one"
    return None


@dataclass(frozen=True)
class Minicluster:
    """A running cluster, and the way into its network."""

    root: Path
    launcher: subprocess.Popen
    env: dict

    def start(self, *command, env=None, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        inside = [*self._enter("--net", "--uts"), *map(str, command)]
        return subprocess.Popen(inside, env=self.env | (env or {}), **pipes | options)

    def run(self, *command, **options):
        with self.start(*command, **options) as process:
            try:
                out, err = process.communicate()
            finally:
                process.kill()
        return subprocess.CompletedProcess(command, process.returncode, out, err)

    def tell(self, command):
        """Have Launcher.java do something, and wait until it has."""
        print(command, file=self.launcher.stdin, flush=True)
        for line in self.launcher.stdout:
            if line == "done\n":
                return
        raise RuntimeError(f"Hadoop has stopped:\n{self.log()[-5000:]}")

    def log(self):
        return (self.root / "hadoop.log").read_text(errors="replace")

    def containers(self):
        """The folders of containers that have not been cleared away."""
        return sorted(self.root.glob("nodes/*/local/usercache/*/appcache/*/container_*"))

    def hdfs(self, *arguments, env=None):
        """What `hadoop fs` prints."""
        done = self.run("hadoop", "fs", *arguments, env=env)
        assert done.returncode == 0, done.stderr
        return done.stdout

    @contextmanager
    def hiding(self, paths):
        """Containers find these folders empty, and these files unusable."""
        inside = self._enter("--mount")
        with ExitStack() as mounts:
            for path in paths:
                source = ["--types", "tmpfs", "none"] if path.is_dir() else ["--bind", os.devnull]
                subprocess.run([*inside, "mount", *source, path], check=True)
                mounts.callback(subprocess.run, [*inside, "umount", "--lazy", path], check=True)
            yield

    def _enter(self, *namespaces):
        return ["nsenter", f"--target={self.launcher.pid}", "--user", "--preserve-credentials", *namespaces]


@contextmanager
def minicluster(root, *, secure=False):
    """`root` is an empty folder. A `secure` cluster has a KDC, and admits only its principals."""
    classpath = ":".join(map(str, [root / "conf", *sorted(JARS.glob("*.jar"))]))
    env = _install_hadoop(root, classpath) | (kerberos.environment(root) if secure else {})
    additions = kerberos.site_files(root) if secure else {}
    for name, settings in site_files(root, sorted(JARS.glob("*.jar"))).items():
        write_site(root / "conf" / name, settings | additions.get(name, {}))
    if secure:
        kerberos.create_realm(root, env)
    java = ["java", "-Xmx1g", *_QUICK_START.split(), "-cp", classpath]
    java += ["--add-opens=java.base/java.lang=ALL-UNNAMED"]
    command = [*_ISOLATED, *java, Path(__file__).with_name("Launcher.java")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    # Leaving this block closes the launcher's input, so it kills its containers and exits.
    with (
        (root / "hadoop.log").open("w") as log,
        subprocess.Popen(command, env=env, cwd=root, stderr=log, start_new_session=True, **pipes) as launcher,
    ):
        cluster = Minicluster(root, launcher, env)
        cluster.tell("answer")  # by then its namespaces exist
        with kerberos.kdc(cluster) if secure else nullcontext():
            for step in ("start-hdfs", "start-manager", *(f"start-node {node}" for node in NODES)):
                cluster.tell(step)
            yield cluster


def _install_hadoop(root, classpath):
    """Lay out what a Hadoop installation shows its users, and return their environment."""
    for folder in ("conf", "bin"):
        (root / folder).mkdir()
    (root / "conf/log4j.properties").write_text(_LOGGING)
    tools = [
        f"{name}) shift; exec java {_QUICK_START} -Dlevel=WARN -cp '{classpath}' {tool} \"$@\" ;;"
        for name, tool in _TOOLS.items()
    ]
    script = ["#!/bin/sh", "case $1 in", f"classpath) echo '{classpath}' ;;", *tools, "*) exit 1 ;;", "esac"]
    for name in ("yarn", "hadoop"):
        (root / "bin" / name).write_text("\n".join(script))
        (root / "bin" / name).chmod(0o755)
    return os.environ | {
        "PATH": f"{root}/bin:{JDK}/bin:{Path(sys.executable).parent}:{os.environ['PATH']}",
        "JAVA_HOME": str(JDK),
        "SKEIN_DRIVER_JAVA_OPTIONS": _QUICK_START,
        "MALLOC_ARENA_MAX": "4",  # as Hadoop's own scripts set it
        "HADOOP_CONF_DIR": f"{root}/conf",
        "HADOOP_COMMON_HOME": str(root),
    }
