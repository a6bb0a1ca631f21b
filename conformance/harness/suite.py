"""rudapl's own conformance suite, run as one case."""

from __future__ import annotations

import re

from harness.case import Case, Rig

TROUBLE = re.compile(r"^FAIL")
SUMMARY = r"[1-9]\d* passed.*"


def cases() -> list[Case]:
    """The whole suite."""
    return [Case("suite", "dat-conformance", _run)]


def _run(rig: Rig) -> str:
    command = [f"{rig.build}/bin/dat-conformance", rig.ia]
    if namespace := rig.ports["client"].namespace:
        command += ["--peer-netns", namespace]
    if vacant := rig.ports["server"].vacant:
        command += ["--unreachable", vacant]
    with rig.start("server", command, "suite") as suite:
        suite.finish(rig.timeout * 20)
        suite.judge(TROUBLE, [SUMMARY])
        return str(re.findall(SUMMARY, suite.text())[-1])
