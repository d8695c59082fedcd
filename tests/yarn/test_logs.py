import pytest

from dxgb.yarn import logs
from dxgb.yarn.causes import explain, interpret, memory_advice

BOTH_FIGURES = "Current usage: 2 GB of 2 GB physical memory used; 4.2 GB of 4.2 GB virtual memory used."


def section(container, name, text):
    return (
        f"Container: {container} on node\n====\nLogType:{name}\nLogContents:\n{text}\nEnd of LogType:{name}\n"
    )


def test_one_containers_log_is_picked_out():
    printed = section("container_1", "worker.log", "first") + section("container_2", "worker.log", "second")
    assert logs.find_log(printed, "container_2", "worker.log") == "second\n"
    assert logs.find_log(printed, None, "worker.log") == "first\n"
    assert logs.find_log(printed, "container_2", "other.log") is None


def test_without_log_aggregation_the_message_still_says_what_is_known(tmp_path, monkeypatch):
    (tmp_path / "yarn").write_text("#!/bin/sh\necho 'Log aggregation is not enabled.' >&2; exit 1")
    (tmp_path / "yarn").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(logs, "_AGGREGATION_SECONDS", 1)
    said = explain("application_1_0001", "Failure in container allocator, see logs for more information.")
    assert "YARN refused the request for workers" in said
    assert "Log aggregation is not enabled." in said


@pytest.mark.parametrize(
    ("diagnostics", "is_blamed"),
    [
        ("Application application_1_0001 failed 1 times. Usage: 2.2 GB of 2 GB physical memory used", True),
        ("The job exited with status 1.\nValueError: 3 GB of physical memory used", False),
    ],
)
def test_the_drivers_memory_is_blamed_only_when_yarn_says_so(diagnostics, is_blamed):
    assert ("driver's memory" in interpret(diagnostics).text) == is_blamed


@pytest.mark.parametrize(
    ("diagnostics", "is_virtual"),
    [
        ("5.1 GB of 4.2 GB virtual memory used", True),
        ("2.2 GB of 2 GB physical memory used", False),
        (f"is running 9B beyond the 'VIRTUAL' memory limit. {BOTH_FIGURES}", True),
        (f"is running beyond virtual memory limits. {BOTH_FIGURES}", True),
        (f"is running 9B beyond the 'PHYSICAL' memory limit. {BOTH_FIGURES}", False),
    ],
)
def test_the_virtual_memory_setting_is_named_only_when_it_was_the_limit(diagnostics, is_virtual):
    assert ("vmem-pmem-ratio" in memory_advice("worker_0", "", diagnostics)) == is_virtual
