"""Why an application ended, from YARN's diagnostics and the log that they point to."""

import re
from dataclasses import dataclass

from dxgb.errors import ClusterError
from dxgb.yarn.logs import fetch_log, last_lines
from dxgb.yarn.plan import WORKER_SERVICE

_VIRTUAL_LIMIT = (
    "A container's virtual memory, used or not, may be its size times yarn.nodemanager.vmem-pmem-ratio "
    "(2.1 by default). An administrator can raise that, or turn yarn.nodemanager.vmem-check-enabled off."
)


@dataclass(frozen=True)
class Lead:
    """What the diagnostics say of a failure, and the container's log that holds the rest, if one does."""

    text: str
    log: str | None = None
    container_id: str | None = None


def is_out_of_memory(diagnostics: str) -> bool:
    """skein passes on only YARN's figures, or else words of its own."""
    return bool(re.search(r"(physical|virtual) memory used|exceeding memory limits", diagnostics))


def memory_advice(who: str, remedy: str, diagnostics: str) -> str:
    """YARN has two limits. skein quotes the figures of the one that was passed, and YARN those of both."""
    if re.search(r"beyond (the ')?virtual", diagnostics, flags=re.I) or (
        "virtual memory used" in diagnostics and "physical memory used" not in diagnostics
    ):
        return f"{who} went over its limit of virtual memory{remedy}. {_VIRTUAL_LIMIT}"
    return f"{who} went over its memory limit{remedy}."


def interpret(diagnostics: str) -> Lead:
    if found := re.match(r"\d+ workers in a row failed to start\. The last, in (container_\w+)", diagnostics):
        return Lead(diagnostics, f"{WORKER_SERVICE}.log", found[1])
    if diagnostics.startswith("Application driver failed") and "exit code 143" not in diagnostics:
        return Lead(
            "dxgb could not run in the environment. Check it, or pack it again.", "application.driver.log"
        )
    if diagnostics.startswith("Failure in container allocator"):
        return Lead(
            "YARN refused the request for workers. Check their memory, vcores and node label against "
            "what the queue allows.",
            "application.master.log",
        )
    if diagnostics.startswith(("Application ", "AM Container")) and is_out_of_memory(diagnostics):
        advice = memory_advice("The driver's container", ": raise the driver's memory", diagnostics)
        return Lead(f"{advice}\n{diagnostics}")
    if re.match(r"(Application |AM Container).*exitCode: -1000", diagnostics):
        return Lead(
            "A node could not fetch or unpack the environment or a shipped file. Check that the archive is "
            f"whole.\n{last_lines(diagnostics)}"
        )
    # All that skein sees is a signal, and it reports before YARN can say why.
    if re.match(r"Application (master shutdown by external signal|driver failed .* code 143)", diagnostics):
        return Lead(
            "YARN stopped the driver's container, which most often means that it went over its memory "
            f"limit: raise the driver's memory. {_VIRTUAL_LIMIT} "
            "Otherwise it was pre-empted, or its node was shut down."
        )
    return Lead(diagnostics)


def explain(application_id: str, diagnostics: str) -> str:
    lead = interpret(diagnostics.strip())
    if lead.log is None:
        return lead.text
    try:
        log = fetch_log(application_id, lead.container_id, lead.log)
    except ClusterError as error:
        return f"{lead.text}\n{error}"
    return f"{lead.text}\nFrom {lead.log}:\n{_telling_part(log)}"


def _telling_part(log: str) -> str:
    """Java's exceptions come amid routine lines. Anything else says it last."""
    exceptions = dict.fromkeys(re.findall(r"^(?:\w+\.){2,}\w*Exception\b.*", log, flags=re.M))
    return last_lines("\n".join(exceptions) or log)
