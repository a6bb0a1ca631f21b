"""The runs of dapl2-utils, and the text that each must and must not print.

These programs exit with 0 on most failures, and some skip whole phases and still print PASSED.
"""

from __future__ import annotations

import re
import time
from collections.abc import Sequence

from harness.case import Case, Rig
from harness.program import Program

READY = {
    "dtest": "Server is waiting for client",
    "dtestcm": "Conn server waiting for client",
    "dtestsrq": "server ready on port",
    "dtestx": "waiting to snd addr",
    "dapltest": "Service Point Ready",
}
TROUBLE = re.compile(
    r"FAILED|Result: FAIL|\bERR\b|ERROR|\bErr(or)?\b|\berror:|failed in file|returned DAT_"
    r"|unexpected|Skipping|mismatch|Cannot connect|can not continue|panicked at"
)
#: Seconds that a server may outlast its client.
LINGER = 20


def cases() -> list[Case]:
    """Every case, in the groups core, limits, functional, srq, atomics and ud."""
    passed = ["DAPL Test Complete. PASSED"]
    full = [*passed, "RDMA READ DATA", "PING DATA"]
    connected = ["CONNECTED", "DAPL Connection Test Complete."]
    srq = ["DAPL RC SRQ Test Complete."]
    atomics = [f"{test} test - PASSED" for test in ["IMMEDIATE_DATA", "CMP_SWAP", "FETCH_ADD"]]
    fenced = "client SR 1024 3 -f server SR 256 3 -f"
    writes = "client RW 4096 1 server RW 2048 4"
    return [
        _both("core", "dtest-1b", "dtest -b 1 -B 100", full),
        _both("core", "dtest-4k", "dtest -b 4096 -B 100", full),
        _both("core", "dtest-1m", "dtest -b 1048576 -B 10", full),
        _both("core", "dtest-poll", "dtest -p -b 4096 -B 100", full),
        _both("core", "dtest-cno", "dtest -c -b 4096 -B 100", full),
        _both("core", "dtest-stream", "dtest -w -b 4096 -B 100", passed),
        _both("core", "dtest-spin", "dtest -W -B 100", passed),
        _both("core", "dtest-spin-checked", "dtest -W -D -b 4096 -B 100", passed),
        _both("core", "dtestcm-100", "dtestcm -c 100", connected),
        _both("core", "dtestcm-wait", "dtestcm -c 20 -b 10 -w -m", connected),
        _transaction("send", "-i 100 client SR 4096 2 server SR 4096 2"),
        _transaction("validate", f"-i 20 -V {writes} server RR 1024 1 client RR 2048 1 {fenced}"),
        _transaction("threads", f"-i 20 -V -w 4 {writes} client SR 1024 4 server SR 4096 2", 2),
        _transaction("poll", f"-i 20 -P -w 2 client RR 4096 1 server RW 2048 4 {fenced}", 2),
        _transaction("rsp", "-i 20 -r client SR 256 server SR 256"),
        _performance("write-stream", "-i 200 -p 16 RW 4096 2"),
        _performance("read-stream", "-i 200 -p 16 -m p RR 4096 1"),
        *map(_limit, ["ia", "pz", "cno", "evd", "ep", "rsp", "psp", "lmr", "rpost"]),
        *map(_functional, ["hwconn", "endpoint", "pz", "mem", "connmgt", "queryinfo"]),
        _both("srq", "srq-off", "dtestsrq -S 0 -c 8 -B 10", ["RC none SRQ Test Complete."]),
        _both("srq", "srq-1", "dtestsrq -c 1 -B 100 -t 10", srq),
        _both("srq", "srq-2", "dtestsrq -c 2", srq),
        _both("srq", "srq-8", "dtestsrq -c 8 -B 10 -t 50", srq),
        _both("srq", "srq-100", "dtestsrq -c 100 -B 10 -t 3", srq),
        _both("atomics", "dtestx", "dtestx", atomics),
        _both("ud", "ud-dtestx", "dtestx -u", ["IB extension test - UD test PASSED"], "-c"),
        _both("ud", "ud-dtestsrq", "dtestsrq -u", ["DAPL UD SRQ Test Complete."]),
        _both("ud", "ud-dtestcm", "dtestcm -c 4 -w -u", connected),
    ]


def _both(group: str, name: str, command: str, says: list[str], client_only: str = "") -> Case:
    server = f"{command} -P {{ia}}"
    client = f"{server} {client_only} -h {{host}}"
    return Case(group, name, lambda rig: _run_pair(rig, server, says, client, says))


def transactions_ended(threads: int) -> list[str]:
    """What `dapltest -T T -d` prints only if every thread got through its last iteration.

    Its statistics prove less. One thread is enough for them, and a run of under a millisecond
    prints "Test completed successfully" in their place, as does one that broke off.
    """
    return [f"(?s)(End Successfully.*){{{threads}}}"]


def _transaction(name: str, arguments: str, threads: int = 1) -> Case:
    test = f"T -d -t {threads}"
    ended = transactions_ended(threads)
    return _dapltest(name, test, arguments, ended, ["Transaction Test Finished"])


def _performance(name: str, arguments: str) -> Case:
    return _dapltest(name, "P", arguments, ["raw: "], ["Finished performance test"])


def _dapltest(
    name: str, test: str, arguments: str, client_says: list[str], server_says: list[str]
) -> Case:
    server = "dapltest -T S -D {ia}"
    client = f"dapltest -T {test} -s {{host}} -D {{ia}} {arguments}"
    return Case(
        "core",
        f"dapltest-{name}",
        lambda rig: _run_pair(rig, server, server_says, client, client_says),
    )


def _limit(what: str) -> Case:
    command = f"dapltest -T L -D {{ia}} -d -m 20 limit_{what}"
    says = ["Completed - Successfully", *([] if what == "rpost" else [r": 20\b"])]
    return Case("limits", f"limit-{what}", lambda rig: _run_alone(rig, command, says))


def _functional(what: str) -> Case:
    command = f"dapltest -T F -D {{ia}} -f {what}"
    says = ["Result: PASS"]
    return Case("functional", f"functional-{what}", lambda rig: _run_alone(rig, command, says))


def _start(rig: Rig, side: str, command: str, label: str = "") -> Program:
    words = command.format(ia=rig.ia, host=rig.host).split()
    return rig.start(side, ["stdbuf", "-oL", *words], label)


def _run_alone(rig: Rig, command: str, says: Sequence[str]) -> None:
    with _start(rig, "client", command) as client:
        client.finish(rig.timeout)
        client.judge(TROUBLE, says)


def _run_pair(
    rig: Rig, serve: str, server_says: Sequence[str], call: str, client_says: Sequence[str]
) -> None:
    program = serve.split()[0]
    with _start(rig, "server", serve) as server:
        if not server.wait_until(lambda: READY[program] in server.text(), rig.timeout):
            server.judge(TROUBLE, [READY[program]])
        time.sleep(0.3)  # The ready line comes just before the listen.
        with _start(rig, "client", call) as client:
            client.finish(rig.timeout)
            if program == "dapltest":
                with _start(rig, "client", "dapltest -T Q -s {host} -D {ia}", "quit") as request:
                    request.finish(LINGER)
            server.finish(LINGER)
            client.judge(TROUBLE, client_says)
        server.judge(TROUBLE, server_says)
