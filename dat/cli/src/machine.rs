//! This machine's network interfaces and RDMA ports, as the kernel describes them.

use std::ffi::CStr;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::{fmt, fs, io, iter, ptr};

use anyhow::Context;

const DEVICES: &str = "/sys/class/infiniband";

pub struct Machine {
    pub interfaces: Vec<Interface>,
    pub ports: Vec<Port>,
}

pub struct Interface {
    pub name: String,
    pub is_up: bool,
    pub addresses: Vec<Ipv4Addr>,
}

pub struct Port {
    pub device: String,
    pub number: u32,
    /// `ACTIVE`, `DOWN`, `INIT` or `ARMED`.
    pub state: String,
    /// `InfiniBand` or `Ethernet`.
    pub link_layer: String,
    /// The network interfaces that give it addresses.
    pub interfaces: Vec<String>,
}

impl Machine {
    pub fn inspect() -> anyhow::Result<Self> {
        Ok(Self { interfaces: interfaces().context("cannot list the network interfaces")?, ports: ports() })
    }

    pub fn interface(&self, name: &str) -> Option<&Interface> {
        self.interfaces.iter().find(|interface| interface.name == name)
    }

    pub fn interfaces_of(&self, port: &Port) -> Vec<&Interface> {
        self.interfaces.iter().filter(|interface| port.has(interface)).collect()
    }

    /// The address by which rdma_cm reaches `port`, and the interface that has it.
    pub fn address_of(&self, port: &Port) -> Option<(&Interface, Ipv4Addr)> {
        self.interfaces_of(port)
            .into_iter()
            .find_map(|interface| Some((interface, *interface.addresses.first()?)))
    }
}

impl Port {
    pub fn is_active(&self) -> bool {
        self.state == "ACTIVE"
    }

    /// An address label, such as `ib0:1`, is part of its interface.
    pub fn has(&self, interface: &Interface) -> bool {
        self.interfaces.iter().any(|name| Some(name.as_str()) == interface.name.split(':').next())
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "port {} of {}", self.number, self.device)
    }
}

pub fn ports() -> Vec<Port> {
    let mut ports = Vec::new();
    for device in children(Path::new(DEVICES)) {
        for port in children(&device.join("ports")) {
            let Ok(number) = name(&port).parse() else { continue };
            let state = read(&port.join("state")).unwrap_or_default();
            ports.push(Port {
                device: name(&device),
                number,
                state: state.rsplit(' ').next().unwrap_or_default().into(),
                link_layer: read(&port.join("link_layer")).unwrap_or_default(),
                interfaces: port_interfaces(&device, &port, number),
            });
        }
    }
    ports
}

/// Each kind of device tells in its own way, and a RoCE port that is down has no GIDs.
fn port_interfaces(device: &Path, port: &Path, number: u32) -> Vec<String> {
    let software = read(&device.join("parent"));
    let by_gid = children(&port.join("gid_attrs/ndevs")).into_iter().filter_map(|entry| read(&entry));
    let by_hardware = children(&device.join("device/net")).into_iter().filter(|net| {
        read(&net.join("dev_port")).and_then(|index| index.parse().ok()) == number.checked_sub(1)
    });
    let mut names: Vec<_> =
        software.into_iter().chain(by_gid).chain(by_hardware.map(|net| name(&net))).collect();
    names.sort();
    names.dedup();
    names
}

fn interfaces() -> io::Result<Vec<Interface>> {
    let mut first = ptr::null_mut();
    let mut interfaces: Vec<Interface> = Vec::new();
    // SAFETY: the list is read only until it is freed, and an address's family gives its type.
    unsafe {
        if libc::getifaddrs(&mut first) != 0 {
            return Err(io::Error::last_os_error());
        }
        for entry in iter::successors(first.as_ref(), |entry| entry.ifa_next.as_ref()) {
            let name = CStr::from_ptr(entry.ifa_name).to_string_lossy().into_owned();
            let index = interfaces.iter().position(|known| known.name == name).unwrap_or_else(|| {
                let is_up = entry.ifa_flags & libc::IFF_UP as u32 != 0;
                interfaces.push(Interface { name, is_up, addresses: Vec::new() });
                interfaces.len() - 1
            });
            if entry.ifa_addr.as_ref().is_some_and(|address| i32::from(address.sa_family) == libc::AF_INET) {
                let address = entry.ifa_addr.cast::<libc::sockaddr_in>().read_unaligned();
                interfaces[index].addresses.push(u32::from_be(address.sin_addr.s_addr).into());
            }
        }
        libc::freeifaddrs(first);
    }
    Ok(interfaces)
}

/// A short file of sysfs or procfs, without its newline.
pub fn read(file: &Path) -> Option<String> {
    Some(fs::read_to_string(file).ok()?.trim().to_owned())
}

pub fn children(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> =
        fs::read_dir(folder).into_iter().flatten().flatten().map(|child| child.path()).collect();
    paths.sort();
    paths
}

pub fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}
