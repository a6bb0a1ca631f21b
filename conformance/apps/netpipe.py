"""NetPIPE's udapl module, a DAT 1.2 program, checking its data in each of its modes."""

from __future__ import annotations

import re
import subprocess
from functools import partial

from harness.case import Case, Rig

TROUBLE = re.compile(r"fail|error|unexpected|cannot|can not|rejected|panicked", re.IGNORECASE)
PORT = 5002
LARGEST = 1 << 20


def cases() -> list[Case]:
    """The six modes that the module has."""
    modes = [("send_recv", how) for how in ["local_poll", "dq_poll", "evd_wait", "cno_wait"]]
    modes += [("rdma_write", how) for how in ["local_poll", "evd_wait"]]
    return [
        Case("netpipe", f"netpipe-{transfer}-{completion}", partial(_run, transfer, completion))
        for transfer, completion in modes
    ]


def _run(transfer: str, completion: str, rig: Rig) -> None:
    # It is hard-wired to the IA OpenIB-cma-name, which `rudapl run` maps to ours.
    command = [f"{rig.build}/bin/rudapl", "run", "--ia", rig.ia, "--", f"{rig.build}/apps/NPudapl"]
    command += f"-t {transfer} -c {completion} -i -n 10 -u {LARGEST} -o /dev/null".split()
    with rig.start("server", command) as server:
        if not server.wait_until(lambda: _listening(rig), rig.timeout):
            server.judge(TROUBLE, ["listening"])
        with rig.start("client", [*command, "-h", rig.host]) as client:
            client.finish(rig.timeout * 3)
            server.finish(rig.timeout)
            sizes = [5, LARGEST * 3 // 4 + 1]
            client.judge(TROUBLE, [rf" {size} bytes .*Integrity check passed" for size in sizes])
        server.judge(TROUBLE, ["Doing an integrity check"])


def _listening(rig: Rig) -> bool:
    """The server prints nothing when it is ready, and the client tries only once."""
    command = [*rig.prefixes["server"], "ss", "-Hltn", f"sport = {PORT}"]
    return bool(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
