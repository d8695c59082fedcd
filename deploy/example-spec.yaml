# What YARN is asked for, as this command prints it. dxgb makes a spec for each job: none is kept or edited.
#
#   dxgb yarn submit --dry-run --detach --environment hdfs:///envs/dxgb.tar.gz --workers 4 --queue etl \
#   -- train hdfs:///churn/data --label churned --warm-start hdfs:///churn/old.json --model hdfs:///churn/new.json
services:
  worker:
    resources:
      memory: 2048
      vcores: 1
      gpus: 0
      fpgas: 0
    script: |
      set -e
      container=$PWD
      mkdir -p work tmp
      export TMPDIR=$container/tmp PYTHONUNBUFFERED=1 PYTHONHASHSEED=6640
      export MALLOC_ARENA_MAX=2 ARROW_DEFAULT_MEMORY_POOL=system
      unset JAVA_TOOL_OPTIONS
      export LIBHDFS_OPTS="-Xmx512m -XX:+IgnoreUnrecognizedVMOptions -XX:ActiveProcessorCount=1 -XX:CompressedClassSpaceSize=64m -XX:ReservedCodeCacheSize=48m $LIBHDFS_OPTS"
      if hadoop=$(PATH=${HADOOP_HOME:-$HADOOP_COMMON_HOME}/bin:$PATH command -v hadoop); then
          export CLASSPATH=$(JAVA_TOOL_OPTIONS=$LIBHDFS_OPTS "$hadoop" classpath --glob)
      fi
      python=$container/environment/bin/python
      if [ ! -x "$python" ]; then
          echo "This node has no Python at $(readlink -m "$python"), where the environment expects it." >&2
          exit 1
      fi
      export PATH=${python%/*}:$PATH
      cd work
      set -- "$python" -m dxgb.yarn.worker
      export OMP_NUM_THREADS=1
      export MKL_NUM_THREADS=1
      export OPENBLAS_NUM_THREADS=1
      export TOKIO_WORKER_THREADS=1
      exec "$@"
    instances: 4
    files:
      environment:
        source: hdfs:///envs/dxgb.tar.gz
        type: ARCHIVE
        visibility: APPLICATION
        size: 0
        timestamp: 0
    env: {}
    depends: []
    max_restarts: 0
    allow_failures: true
    node_label: ''
    nodes: []
    racks: []
    relax_locality: false
master:
  resources:
    memory: 2048
    vcores: 1
    gpus: 0
    fpgas: 0
  script: |
    set -e
    container=$PWD
    mkdir -p work tmp
    export TMPDIR=$container/tmp PYTHONUNBUFFERED=1 PYTHONHASHSEED=6640
    export MALLOC_ARENA_MAX=2 ARROW_DEFAULT_MEMORY_POOL=system
    unset JAVA_TOOL_OPTIONS
    export LIBHDFS_OPTS="-Xmx512m -XX:+IgnoreUnrecognizedVMOptions -XX:ActiveProcessorCount=1 -XX:CompressedClassSpaceSize=64m -XX:ReservedCodeCacheSize=48m $LIBHDFS_OPTS"
    if hadoop=$(PATH=${HADOOP_HOME:-$HADOOP_COMMON_HOME}/bin:$PATH command -v hadoop); then
        export CLASSPATH=$(JAVA_TOOL_OPTIONS=$LIBHDFS_OPTS "$hadoop" classpath --glob)
    fi
    python=$container/environment/bin/python
    if [ ! -x "$python" ]; then
        echo "This node has no Python at $(readlink -m "$python"), where the environment expects it." >&2
        exit 1
    fi
    export PATH=${python%/*}:$PATH
    printf %s '{"version": "0.1.0", "n_workers": 4, "job": ["train", "--label=churned", "--warm-start=hdfs:///churn/old.json", "--model=hdfs:///churn/new.json", "--", "hdfs:///churn/data"], "attached": false, "settings": {"timeouts": {"workers": "5 minutes", "start": "1 hour", "silence": "20s", "scheduler": "30s", "connect": "10s", "replacement": "10s"}, "restarts": 5, "tracker": {"host": null, "port": 0}, "worker-port": 0, "clean-up": true}, "dashboard_address": null}' > dxgb-plan.json
    cd work
    set -- "$python" -m dxgb.yarn.master
    export OMP_NUM_THREADS=1
    export MKL_NUM_THREADS=1
    export OPENBLAS_NUM_THREADS=1
    export TOKIO_WORKER_THREADS=1
    exec "$@"
  files:
    environment:
      source: hdfs:///envs/dxgb.tar.gz
      type: ARCHIVE
      visibility: APPLICATION
      size: 0
      timestamp: 0
  env:
    JAVA_TOOL_OPTIONS: -XX:+IgnoreUnrecognizedVMOptions -XX:ActiveProcessorCount=1
      -XX:CompressedClassSpaceSize=64m -XX:ReservedCodeCacheSize=48m -XX:TieredStopAtLevel=1
  log_level: INFO
name: dxgb
queue: etl
user: ''
node_label: ''
tags: []
file_systems: []
acls:
  enable: true
  view_users: []
  view_groups: []
  modify_users: []
  modify_groups: []
  ui_users: []
max_attempts: 1
