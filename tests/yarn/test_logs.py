import pytest

from dxgb.yarn import logs
from dxgb.yarn.causes import explain, interpret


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
