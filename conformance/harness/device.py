"""The verbs provider in scenes that each case sets for itself, in the guest."""

from __future__ import annotations

import re
import subprocess
from dataclasses import dataclass
from functools import partial

from harness.case import Case, Rig
from harness.networks import GUEST_INTERFACE
from harness.program import NO_TROUBLE, Failure, Skip
from harness.setups import rules

SPARE = """ip link add spare type dummy
ip address add 203.0.113.1/24 dev spare
ip address add 2001:db8::1/64 dev spare nodad
ip link set spare up
rdma link add rxe_spare type rxe netdev spare"""
NO_ADDRESS = SPARE + "\nip address flush dev spare scope global"
MOVE = "MOVE_ADDRESS=ip address flush dev spare; ip address add 203.0.113.1/32 dev d0"
FEW_PORTS = "echo 50000 50007 >/proc/sys/net/ipv4/ip_local_port_range"
CLEAR = """rdma link delete rxe_spare; ip link delete spare
echo 32768 60999 >/proc/sys/net/ipv4/ip_local_port_range
ip address delete 203.0.113.1/32 dev d0"""
REFUSED = "(?s:.*)dat_ia_open"
SHALLOW = ("DAPL_WR_MAX=16",)
NO_LIBRDMACM = ("LD_LIBRARY_PATH={build}/lib:{build}/tests/no-librdmacm",)
PATH = ("DAPL_IB_SL=3", "DAPL_IB_PKEY=0x8001", "DAPL_IB_MTU=1024", "DRIVER_RULES_TRACE=1")


@dataclass(frozen=True)
class Scene:
    """One run of providers/verbs/tests."""

    parameters: str
    scenario: str = "describe"
    #: What it must print.
    says: str = "passed"
    #: Variables, which may name {build}.
    environment: tuple[str, ...] = ()
    #: The commands that change the guest for it. `CLEAR` undoes them.
    set_up: str = ""
    library: str = "librudapl-verbs.so.2"
    #: The command that starts it.
    launcher: tuple[str, ...] = ()


def _spare(parameters: str, says: str, set_up: str = SPARE) -> Scene:
    return Scene(parameters, says=says, set_up=set_up)


def _historical(library: str, cm: str, *environment: str) -> Scene:
    return Scene("rxe0 1", says=f"rxe0 {cm} ", environment=environment, library=f"/gone/{library}")


def _unprivileged(parameters: str, least: int) -> Scene:
    launcher = ("setpriv", "--bounding-set=-net_bind_service", "--inh-caps=-net_bind_service")
    return Scene(parameters, "low-qualifier", rf"qualifier is {least}\b", launcher=launcher)


def _under(driver: str, scenario: str, says: str = "passed", *environment: str) -> Scene:
    place = "d1 0" if driver in ("irdma", "x722", "cxgb4") else "rxe0 1"
    return Scene(place, scenario, says, rules(driver) + environment)


DEVICE = {
    "interface": _spare("spare 0", "rxe_spare rdmacm 203.0.113.1"),
    "address": _spare("203.0.113.1 0", "rxe_spare rdmacm 203.0.113.1"),
    "ipv6": _spare("2001:db8::1 0", "rxe_spare rdmacm 2001:db8::1"),
    "list": _spare("lan,spare 0", "rxe_spare rdmacm 203.0.113.1"),
    "name": _spare("rxe_spare 1", "rxe_spare rdmacm 203.0.113.1"),
    "auto": _spare("auto 0", "rxe0 rdmacm 192.0.2.1"),
    "no-port": Scene("rxe0 2", says="rxe0 has no port 2" + REFUSED),
    "no-device": Scene("lo 0", says="no RDMA device has the address 127.0.0.1" + REFUSED),
    "no-interface": Scene("ib9 0", says="there is no interface ib9" + REFUSED),
    "down": _spare("spare 0", "spare is down" + REFUSED, SPARE + "\nip link set spare down"),
    "deep": Scene("d0 0", "deep", environment=SHALLOW),
    "deep-srq": Scene("d0 0", "deep-srq", environment=SHALLOW),
    "large-srq": Scene("d0 0", "large-srq"),
    "polled": Scene("d0 0", "polled"),
    "polled-deep": Scene("d0 0", "polled", environment=SHALLOW),
    "locked": Scene("d0 0", "locked", "RLIMIT_MEMLOCK(?s:.*)passed"),
    "scale": Scene("d0 0", "scale"),
    "removal": Scene("spare 0", "removal", set_up=SPARE),
}
CM = {
    "no-address": _spare("rxe_spare 1", "rxe_spare socket 192.0.2.1", NO_ADDRESS),
    "no-address-rdmacm": _spare("rxe_spare 1 cm=rdmacm", "means IPoIB" + REFUSED, NO_ADDRESS),
    "ipv6": _spare("2001:db8::1 0 cm=socket", "rxe_spare socket 2001:db8::1"),
    "lan": Scene("lan 0 cm=socket", says="rxe0 socket 198.18.0.1"),
    "scm-line": _historical("libdaploscm.so.2", "socket"),
    "ucm-line": _historical("libdaploucm.so.2", "socket"),
    "mcm-line": _historical("libdaplomcm.so.2", "socket"),
    "ofa-line": _historical("libdaplofa.so.2", "rdmacm"),
    "as-released": _historical("libdaploscm.so.2", "rdmacm", "RUDAPL_HISTORICAL_CM=rdmacm"),
    "no-librdmacm": Scene("rxe0 1 cm=socket", says="rxe0 socket", environment=NO_LIBRDMACM),
    "needs-librdmacm": Scene("rxe0 1", "describe", "librdmacm.so.1 is" + REFUSED, NO_LIBRDMACM),
    "ignored": Scene("d0 0", "describe", "DAPL_IB_SL. is set, and is ignored", ("DAPL_IB_SL=3",)),
    "ignored-on-roce": Scene(
        "rxe0 1 cm=socket", "describe", "DAPL_IB_PKEY. is set, and is ignored", ("DAPL_IB_PKEY=1",)
    ),
    "gid": Scene("rxe0 1 cm=socket gid=1", "describe", "GID index 1", rules("mlx5") + PATH),
    "no-gid": Scene("rxe0 1 cm=socket gid=200", says="no GID at index 200" + REFUSED),
    "lid": _under("mlx4", "message", "index 1\n(?s:.*)LID 42, SL 3, MTU 1024, GRH 0", *PATH),
    "grh": _under("mlx4", "message", "LID 42, .* GRH 1", "DAPL_GLOBAL_ROUTING=1", *PATH),
    "no-partition": _under("mlx4", "message", "partition 0x8002" + REFUSED, "DAPL_IB_PKEY=0x8002"),
    "strangers": Scene("rxe0 1 cm=socket", "strangers"),
    "no-descriptors": Scene("rxe0 1 cm=socket", "no-descriptors", "RLIMIT_NOFILE(?s:.*)passed"),
    "last-descriptor": Scene("rxe0 1 cm=socket", "last-descriptor"),
    "stopped": Scene("rxe0 1 cm=socket", "stopped"),
    "few-ports": Scene("rxe0 1 cm=socket", "few-ports", set_up=FEW_PORTS),
    "no-lid": _under("mlx4", "no-lid", "has no LID(?s:.*)passed"),
    "low-qualifier": _unprivileged("rxe0 1 cm=socket", 24),
    "low-qualifier-rdmacm": _unprivileged("d0 0", 1024),
    "large-qualifier": Scene("rxe0 1 cm=socket", "large-qualifier"),
}
HABITS = {
    "fork-registered": _under("mlx4", "fork-registered"),
    "fork-with-rmr": Scene(
        "d0 0", "fork-with-rmr", environment=(*rules("mlx4:none"), "RDMAV_FORK_SAFE=1")
    ),
    "small-zero-based": _under("mlx5", "small-zero-based", "passed", "MLX5_SCATTER_TO_CQE=1"),
    "small-freed": _under("mlx5", "small-freed"),
    "read-sink": _under("irdma", "read-sink"),
    "close-irdma": _under("irdma", "disconnect"),
    "close-cxgb4": _under("cxgb4", "disconnect"),
    "fenced-write": _under("cxgb4", "fenced-write"),
    "maxima": _under("mlx5", "maxima"),
    "maxima-x722": _under("x722", "maxima"),
    "silent-refusal": _under("bnxt_re", "message", "passed", "DAPL_MAX_INLINE=256"),
    "auto": Scene("auto 0", "describe", "rxe_spare socket", rules("mlx4:rxe_spare"), SPARE),
    "auto-with-rc": Scene(
        "auto 0", "describe", "(rxe_spare|siw0) rdmacm", rules("efa:rxe0"), SPARE
    ),
    "reconnect": _under("mlx5", "reconnect"),
    "failover": _under("mlx5", "message", "passed", "DRIVER_RULES_FAILOVER=1"),
    "moved": Scene("spare 0", "moved", "moved from rxe_spare to rxe0", (MOVE,), SPARE),
    "windows-mlx4": _under("mlx4", "features", "RMRs 1, UD 1"),
    "windows-bnxt_re": _under("bnxt_re", "features", "RMRs 0, UD 1"),
    "ud-qedr": _under("qedr", "features", "RMRs 1, UD 0"),
}


def cases() -> list[Case]:
    """The groups device, cm and habits. Those of habits that need siw are for `verbs-on-siw`."""
    found = [Case("cm", "cm-symbols", _symbols, ("verbs",))]
    found.append(Case("cm", "cm-doctor", _doctor_without_rdma_cm, ("verbs",)))
    for group, scenes in [("cm", CM), ("device", DEVICE), ("habits", HABITS)]:
        for name, scene in scenes.items():
            setup = "verbs-on-siw" if scene.parameters == "d1 0" else "verbs"
            found.append(Case(group, f"{group}-{name}", partial(_run, scene), (setup,)))
    return [*found, Case("habits", "habits-doctor", _doctor, ("verbs",))]


def _symbols(rig: Rig) -> None:
    """What libibverbs had in RHEL 7's rdma-core 22 is enough to load the provider."""
    command = ["readelf", "--dynamic", "--version-info", f"{rig.build}/lib/librudapl-verbs.so.2"]
    text = subprocess.check_output(command, text=True)
    needs = set(re.findall(r"\b(?:IBVERBS|RDMACM|MLX5)_[\w.]+|librdmacm|libmlx5", text))
    if needs != {"IBVERBS_1.0", "IBVERBS_1.1"}:
        raise Failure(f"it needs {', '.join(sorted(needs))}")


def _in_scene(scene: Scene, rig: Rig) -> list[str]:
    """The words that go before a command to run it with the scene's IA, whose name is `ia`."""
    if rig.ports["server"].interface not in (GUEST_INTERFACE, "d1"):
        raise Skip("it needs the guest's devices")
    conf = rig.logs.with_name(f"{rig.logs.name}.conf")
    conf.write_text(
        f'ia u2.0 nonthreadsafe default {scene.library} v.2.0 "{scene.parameters}" ""\n'
    )
    settings = [setting.format(build=rig.build) for setting in scene.environment]
    return ["env", f"DAT_OVERRIDE={conf}", "RUDAPL_LOG=warn", *settings, *scene.launcher]


def _run(scene: Scene, rig: Rig) -> None:
    command = [*_in_scene(scene, rig), f"{rig.build}/tests/verbs-device", "ia", scene.scenario]
    subprocess.run(["sh", "-ec", scene.set_up], check=True)
    try:
        with rig.start("server", command) as it:
            is_removal = scene.scenario == "removal"
            if is_removal and it.wait_until(lambda: "connected" in it.text(), rig.timeout):
                subprocess.run(["rdma", "link", "delete", "rxe_spare"], check=True)
            it.finish(rig.timeout * (7 if scene.scenario == "scale" else 1))
            it.judge(NO_TROUBLE, [scene.says], 1 if scene.says.endswith(REFUSED) else 0)
    finally:
        if scene.set_up:
            subprocess.run(["sh", "-c", CLEAR], stderr=subprocess.DEVNULL, check=False)


def _doctor(rig: Rig) -> None:
    """An adapter that opens, but can make no RC queue pair, does not pass."""
    prefix = _in_scene(Scene("rxe0 1", environment=rules("efa")), rig)
    with rig.start("server", [*prefix, f"{rig.build}/bin/rudapl", "doctor", "ia"]) as it:
        it.finish(rig.timeout)
        it.judge(NO_TROUBLE, ["it opens, but cannot connect to itself", "make a queue pair"], 1)


def _doctor_without_rdma_cm(rig: Rig) -> None:
    """An IA that connects by sockets passes on a machine that has no rdma_cm."""
    hide = """files=$(mktemp -d -p /dev); cp -a /dev/infiniband/uverbs* "$files"
    mount --bind "$files" /dev/infiniband; exec "$@" """
    prefix = [*_in_scene(Scene("rxe0 1 cm=socket"), rig), "unshare", "-m", "sh", "-ec", hide, "-"]
    rig.check([*prefix, f"{rig.build}/bin/rudapl", "doctor", "ia"], ["usable: ia"])
