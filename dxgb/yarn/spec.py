"""From a request to skein's application spec."""

from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from shlex import quote
from urllib.parse import urlsplit

import dask
import skein
import yaml

from dxgb.errors import InputError
from dxgb.yarn.plan import PLAN_FILE, WORKER_SERVICE, Plan
from dxgb.yarn.request import ARCHIVES, ApplicationRequest, is_url, mebibytes

# YARN can kill a container whose processes reserve over 2.1 times its size in address space, used or
# not. Left alone, a JVM reserves a quarter of the node's memory and 1.2 GiB more, Arrow's allocator 1 GiB,
# and glibc 64 MiB for each thread.
_SMALL_JVM = (
    "-XX:+IgnoreUnrecognizedVMOptions -XX:ActiveProcessorCount=1 "
    "-XX:CompressedClassSpaceSize=64m -XX:ReservedCodeCacheSize=48m"
)
_PRELUDE = """\
set -e
container=$PWD
mkdir -p work tmp
export TMPDIR=$container/tmp PYTHONUNBUFFERED=1 PYTHONHASHSEED=6640
export MALLOC_ARENA_MAX=2 ARROW_DEFAULT_MEMORY_POOL=system
unset JAVA_TOOL_OPTIONS"""
# For PyArrow's libhdfs, which starts a JVM. skein takes CLASSPATH away.
_FIND_HADOOP = """\
if hadoop=$(PATH=${HADOOP_HOME:-$HADOOP_COMMON_HOME}/bin:$PATH command -v hadoop); then
    export CLASSPATH=$(JAVA_TOOL_OPTIONS=$LIBHDFS_OPTS "$hadoop" classpath --glob)
fi"""
_THREAD_COUNTS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TOKIO_WORKER_THREADS")
_FIND_PYTHON = """\
if [ ! -x "$python" ]; then
    echo "This node has no Python at $(readlink -m "$python"), where the environment expects it." >&2
    exit 1
fi
export PATH=${python%/*}:$PATH"""


def build_spec(
    request: ApplicationRequest, job: Sequence[str] | None = None, *, attached: bool = True
) -> skein.ApplicationSpec:
    """Values go into the scripts, quoted. In skein's `env` they would meet a shell unquoted."""
    python, files = _environment(request.environment)
    setup = [f"python={python}", _FIND_PYTHON]
    # Neutral names keep users' files apart from skein's and YARN's.
    for number, (name, source) in enumerate(_by_name(request.files).items()):
        files[f"file-{number}"] = _file(source, "FILE")
        setup.append(f"install -m 700 file-{number} {quote(f'work/{name}')}")
    plan = Plan(
        n_workers=request.n_workers,
        job=None if job is None else list(job),
        attached=attached,
        settings=dask.config.get("dxgb"),
        dashboard_address=request.dashboard_address,
    )
    write_plan = f"printf %s {quote(plan.to_json())} > {PLAN_FILE}"
    driver_size = skein.Resources(mebibytes(request.driver_memory), request.driver_vcores)
    worker_size = skein.Resources(mebibytes(request.worker_memory), request.worker_vcores)
    master = skein.Master(
        resources=driver_size,
        script=_script([*setup, write_plan], "master", driver_size, request.env),
        files=files,
        # For skein's own JVM, which starts before the script. It is mostly idle, so it needs no optimiser.
        env={"JAVA_TOOL_OPTIONS": f"{_SMALL_JVM} -XX:TieredStopAtLevel=1"},
    )
    # The master asks for workers and replaces them, because it can tell why one ended.
    worker = skein.Service(
        resources=worker_size,
        script=_script(setup, "worker", worker_size, request.env),
        files=files,
        instances=request.n_workers,
        allow_failures=True,
    )
    return skein.ApplicationSpec(
        master=master,
        services={WORKER_SERVICE: worker},
        name=request.name,
        queue=request.queue,
        node_label=request.node_label,
        tags=request.tags,
        file_systems=sorted({*request.file_systems, *_name_nodes(job or ())}),
        acls=skein.ACLs(enable=True),
    )


def to_yaml(spec: skein.ApplicationSpec) -> str:
    """As skein reads it, but with scripts laid out as scripts."""

    class Dumper(yaml.SafeDumper):  # type: ignore[misc]
        """A YAML writer that puts text of several lines in a block."""

        def represent_scalar(self, tag: str, value: str, style: str | None = None) -> yaml.Node:
            return super().represent_scalar(tag, value, "|" if "\n" in value else style)

    return str(yaml.dump(spec.to_dict(), Dumper=Dumper, sort_keys=False, allow_unicode=True))


def _script(setup: Sequence[str], module: str, size: skein.Resources, env: Mapping[str, str]) -> str:
    java = f'export LIBHDFS_OPTS="-Xmx{size.memory // 4}m {_SMALL_JVM} $LIBHDFS_OPTS"'
    threads = dict.fromkeys(_THREAD_COUNTS, str(size.vcores))
    exports = [f"export {name}={quote(str(value))}" for name, value in {**threads, **env}.items()]
    start = f'"$python" -m dxgb.yarn.{module}'
    # The variables come last, so that none of them can change what the lines before them do.
    lines = [_PRELUDE, java, _FIND_HADOOP, *setup, "cd work", f"set -- {start}", *exports, 'exec "$@"', ""]
    return "\n".join(lines)


def _environment(environment: str) -> tuple[str, dict[str, skein.File]]:
    """The interpreter as a shell word, and the files that hold it."""
    scheme, _, path = environment.partition("://")
    if scheme in ("python", "venv"):
        if not path.startswith("/"):
            raise InputError(
                f"The environment {environment!r} needs an absolute path, as in {scheme}:///opt/{path}."
            )
        return quote(path if scheme == "python" else f"{path.rstrip('/')}/bin/python"), {}
    if not environment.endswith(ARCHIVES):
        raise InputError(
            f"The environment {environment!r} is not an archive ({', '.join(ARCHIVES)}). Pack one with "
            "deploy/pack-environment, or name one that the nodes have with python://PATH or venv://PATH."
        )
    return "$container/environment/bin/python", {"environment": _file(environment, "ARCHIVE")}


def _file(source: str | Path, kind: str) -> skein.File:
    source = str(source).removeprefix("file://")
    if is_url(source):
        return skein.File(source, type=kind)
    path = Path(source).expanduser().absolute()
    if not path.is_file():
        raise InputError(f"{path} is not a file, so it cannot be sent to the cluster. Check the path.")
    return skein.File(f"file://{path}", type=kind)


def _by_name(files: Sequence[str | Path]) -> dict[str, str | Path]:
    named: dict[str, str | Path] = {}
    for source in files:
        other = named.setdefault(PurePosixPath(source).name, source)
        if Path(other).absolute() != Path(source).absolute():
            raise InputError(f"{other} and {source} would have the same name in a container. Rename one.")
    return named


def _name_nodes(arguments: Sequence[str]) -> set[str]:
    """The HDFS clusters that a job names. Under Kerberos it needs a token for each."""
    urls = [urlsplit(word[word.index("hdfs://") :]) for word in arguments if "=hdfs://" in f"={word}"]
    return {f"hdfs://{url.netloc}" for url in urls if url.netloc}
