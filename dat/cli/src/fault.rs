//! Why an IA cannot be used, and what to do about it.

use std::net::Ipv4Addr;

use rudapl_registry::Entry;
use serde::Serialize;

use crate::entries::{is_soft, needs_device};
use crate::machine::{Interface, Machine, Port};
use crate::probe::{self, Details, Outcome};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Fault {
    pub kind: Kind,
    pub cause: String,
    pub cure: String,
}

/// For scripts, which should not depend on the words.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    BadLine,
    UnknownName,
    MissingLibrary,
    NoDevice,
    DeviceAccess,
    PortDown,
    WrongInterface,
    InterfaceDown,
    NoAddress,
    LockedMemory,
    CrossProcessCopy,
    Provider,
}

impl Fault {
    pub fn new(kind: Kind, cause: impl Into<String>, cure: impl Into<String>) -> Self {
        Self { kind, cause: cause.into(), cure: cure.into() }
    }

    pub fn no_device() -> Self {
        Self::new(
            Kind::NoDevice,
            "this machine has no RDMA device",
            "if it has an adapter, load its driver (mlx5_ib, irdma, ...); otherwise use shared memory or TCP: \
             `rudapl run --ia rudapl-soft -- PROGRAM`, or the dat.conf that `rudapl conf` prints",
        )
    }

    pub fn missing_library(library: &str, cause: &str) -> Self {
        let cure = if cause.starts_with("libibverbs") || cause.starts_with("librdmacm") {
            "install rdma-core (Debian: libibverbs1, librdmacm1 and ibverbs-providers)"
        } else if library.starts_with("librudapl") {
            "reinstall rudapl; its verbs provider is built only where rdma-core's headers are installed"
        } else {
            "install that library, or correct its name in dat.conf; `rudapl conf` prints lines that work here"
        };
        Self::new(Kind::MissingLibrary, format!("the library {library} does not load: {cause}"), cure)
    }

    /// What is wrong with `port`, for a provider that reaches it by its IPv4 address.
    pub fn of_port(port: &Port, machine: &Machine) -> Option<Self> {
        if !port.is_active() {
            return Some(Self::port_down(port, machine));
        }
        match machine.interfaces_of(port).first() {
            _ if machine.address_of(port).is_some() => None,
            Some(interface) => Self::of_interface(interface),
            None => Some(Self::new(
                Kind::NoAddress,
                format!("{port} has no network interface, and so no IPv4 address"),
                "on InfiniBand, `modprobe ib_ipoib` and give the new interface an address; in a container, pass the interface in",
            )),
        }
    }

    fn port_down(port: &Port, machine: &Machine) -> Self {
        let switched_off = machine.interfaces_of(port).into_iter().find(|interface| !interface.is_up);
        let cure = match (port.state.as_str(), switched_off) {
            ("INIT" | "ARMED", _) => {
                "the link is up, but no subnet manager has set it up: start opensm on one node".into()
            }
            (_, Some(interface)) if port.link_layer != "InfiniBand" => {
                format!("ip link set {} up", interface.name)
            }
            _ => "check the cable and the port of the switch".into(),
        };
        Self::new(Kind::PortDown, format!("{port} is {}, not ACTIVE", port.state), cure)
    }

    fn of_interface(interface: &Interface) -> Option<Self> {
        let name = &interface.name;
        if !interface.is_up {
            return Some(Self::new(
                Kind::InterfaceDown,
                format!("the interface {name} is down"),
                format!("ip link set {name} up"),
            ));
        }
        interface.addresses.is_empty().then(|| {
            let cure = format!("ip address add ADDRESS/BITS dev {name}");
            Self::new(Kind::NoAddress, format!("the interface {name} has no IPv4 address"), cure)
        })
    }
}

/// Opens `entry`, and gives its attributes or the cause of its failure.
pub fn examine(entry: &Entry, machine: &Machine) -> anyhow::Result<Result<Details, Fault>> {
    let suspect =
        || if is_soft(entry) || needs_device(entry) { check_parameters(entry, machine).err() } else { None };
    Ok(match probe::open(entry)? {
        // Some providers open a port that cannot connect.
        Outcome::Opens(details) => suspect()
            .filter(|fault| matches!(fault.kind, Kind::PortDown | Kind::InterfaceDown))
            .map_or(Ok(details), Err),
        // Installing the library would not be enough.
        Outcome::NoLibrary { .. } if needs_device(entry) && machine.ports.is_empty() => {
            Err(Fault::no_device())
        }
        Outcome::NoLibrary { library, cause } => Err(Fault::missing_library(&library, &cause)),
        Outcome::Fails(cause) => Err(suspect().unwrap_or_else(|| {
            let cure = "check the IA parameters; RUDAPL_LOG=debug shows each step of the open";
            Fault::new(Kind::Provider, cause, cure)
        })),
    })
}

/// Follows the IA parameters to an interface and a port, as our providers and OpenFabrics DAPL's do.
fn check_parameters(entry: &Entry, machine: &Machine) -> Result<(), Fault> {
    let refuse = |fault: Option<Fault>| fault.map_or(Ok(()), Err);
    let mut words = entry.params.split_whitespace();
    let (target, on_device) = (words.next().unwrap_or("auto"), needs_device(entry));
    if on_device && machine.ports.is_empty() {
        return Err(Fault::no_device());
    }
    if target == "auto" {
        let faults: Option<Vec<_>> = machine.ports.iter().map(|port| Fault::of_port(port, machine)).collect();
        return refuse(faults.filter(|_| on_device).and_then(|faults| faults.into_iter().next()));
    }
    let wrong = |cause: String| Fault::new(Kind::WrongInterface, cause, choose_another(entry, machine));
    if on_device && machine.ports.iter().any(|port| port.device == target) {
        let number = words.next().and_then(|word| word.parse().ok()).unwrap_or(1).max(1);
        let port = machine.ports.iter().find(|port| port.device == target && port.number == number);
        return refuse(Fault::of_port(
            port.ok_or_else(|| wrong(format!("{target} has no port {number}")))?,
            machine,
        ));
    }
    let interface = match target.parse::<Ipv4Addr>() {
        Ok(address) => (machine.interfaces.iter().find(|interface| interface.addresses.contains(&address)))
            .ok_or_else(|| wrong(format!("no interface has the address {address}"))),
        Err(_) => machine.interface(target).ok_or_else(|| {
            wrong(format!(
                "there is no interface{} named {target}",
                if on_device { " or device" } else { "" }
            ))
        }),
    }?;
    if on_device {
        let port = machine.ports.iter().find(|port| port.has(interface));
        let port =
            port.ok_or_else(|| wrong(format!("the interface {} has no RDMA device", interface.name)))?;
        refuse((!port.is_active()).then(|| Fault::port_down(port, machine)))?;
    }
    refuse(Fault::of_interface(interface))
}

fn choose_another(entry: &Entry, machine: &Machine) -> String {
    let fits = |interface: &&Interface| {
        let has_port = machine.ports.iter().any(|port| port.has(interface));
        if needs_device(entry) { has_port } else { !interface.addresses.is_empty() }
    };
    let names: Vec<_> =
        machine.interfaces.iter().filter(fits).map(|interface| interface.name.as_str()).collect();
    let choices = if names.is_empty() {
        "none would do at present".into()
    } else {
        format!("here: {}", names.join(", "))
    };
    match entry.line {
        Some(_) => format!(
            "name another interface in dat.conf ({choices}), or use the file that `rudapl conf` prints"
        ),
        None => format!("unset RUDAPL_IFACE, or set it to another interface ({choices})"),
    }
}
