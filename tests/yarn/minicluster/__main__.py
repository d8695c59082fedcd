"""Start the minicluster, and a shell in which to try `dxgb yarn`. `make try-yarn` runs this."""

import os
import signal
import sys
import tempfile
from pathlib import Path

from tests.yarn.minicluster import CACHE, minicluster, what_is_missing

WELCOME = f"""\
Hadoop is running, and this shell can reach it and nothing else. Leave the shell to stop it. Try:

    hadoop fs -put YOUR.csv /data.csv
    dxgb yarn submit --environment {CACHE}/environment.tar.gz --workers 2 -- \\
        train hdfs:///data.csv --label COLUMN --model hdfs:///model.json
"""

if missing := what_is_missing():
    sys.exit(missing)
print("Starting Hadoop.", flush=True)
with tempfile.TemporaryDirectory(prefix="dxgb-hadoop-") as root, minicluster(Path(root)) as cluster:
    print(WELCOME, flush=True)
    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is for what runs in the shell
    cluster.run(os.environ.get("SHELL", "sh"), stdout=None, stderr=None)
