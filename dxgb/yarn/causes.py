"""Why an application ended, from YARN's diagnostics and the log that they point to."""

import re
from dataclasses import dataclass

from dxgb.errors import ClusterError
from dxgb.yarn.logs import fetch_log, last_lines
from dxgb.yarn.plan import WORKER_SERVICE


@dataclass(frozen=True)
class Lead:
    """`text` says what is known. The rest is in the named log, if there is one."""

    text: str
    log: str | None = None
    container_id: str | None = None


def is_out_of_memory(diagnostics: str) -> bool:
    """skein passes on only YARN's figures, or else words of its own."""
    return bool(re.search(r"(physical|virtual) memory used|exceeding memory limits", diagnostics))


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
        return Lead(
            f"The driver's container went over its memory limit: raise the driver's memory.\n{diagnostics}"
        )
    if re.match(r"(Application |AM Container).*exitCode: -1000", diagnostics):
        return Lead(
            "A node could not fetch or unpack the environment or a shipped file. Check that the archive is "
            f"whole.\n{last_lines(diagnostics)}"
        )
    # All that skein sees is a signal, and it reports before YARN can say why.
    if re.match(r"Application (master shutdown by external signal|driver failed .* code 143)", diagnostics):
        return Lead(
            "YARN stopped the driver's container, which most often means that it went over its memory "
            "limit: raise the driver's memory. Otherwise it was pre-empted, or its node was shut down."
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
