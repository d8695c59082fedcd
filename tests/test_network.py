"""Hosts of their own, in network namespaces that the test makes, and a link that it cuts."""

import shutil
import subprocess
import sys

import pytest

ISOLATED = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]


@pytest.mark.timeout(180)
def test_the_tracker_is_found_between_hosts_and_a_cut_link_is_survived(tmp_path):
    if not (shutil.which("ip") and shutil.which("unshare")) or subprocess.run([*ISOLATED, "true"]).returncode:
        pytest.skip("needs iproute2, and root to make network namespaces")
    command = [*ISOLATED, sys.executable, "-m", "tests.cut_link", tmp_path]
    result = subprocess.run(command, capture_output=True, text=True, timeout=170)
    expected = ["same model, on ranks: 2 2", "same model, on ranks: 2 1"]
    assert result.stdout.splitlines()[-2:] == expected, result.stderr[-3000:]
