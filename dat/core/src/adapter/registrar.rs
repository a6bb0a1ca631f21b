//! How an adapter registers memory.

use rudapl_abi::{
    DAT_IB_MEM_PRIV_REMOTE_ATOMIC, DAT_MEM_PRIV_LOCAL_READ_FLAG, DAT_MEM_PRIV_LOCAL_WRITE_FLAG,
    DAT_MEM_PRIV_REMOTE_READ_FLAG, DAT_MEM_PRIV_REMOTE_WRITE_FLAG,
};

use super::Refusal;

bitflags::bitflags! {
    /// What may be done to memory; the values of `DAT_MEM_PRIV_FLAGS`.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Access: u32 {
        /// Source of a Send or an RDMA Write. Always granted (LMR-5).
        const LOCAL_READ = DAT_MEM_PRIV_LOCAL_READ_FLAG;
        /// Source of a peer's RDMA Read.
        const REMOTE_READ = DAT_MEM_PRIV_REMOTE_READ_FLAG;
        /// Sink of a Recv or an RDMA Read.
        const LOCAL_WRITE = DAT_MEM_PRIV_LOCAL_WRITE_FLAG;
        /// Sink of a peer's RDMA Write.
        const REMOTE_WRITE = DAT_MEM_PRIV_REMOTE_WRITE_FLAG;
        /// Target of a peer's atomic operation.
        const REMOTE_ATOMIC = DAT_IB_MEM_PRIV_REMOTE_ATOMIC;
    }
}

impl Access {
    /// Whether a peer may do anything.
    pub fn is_remote(self) -> bool {
        self.intersects(Self::REMOTE_READ | Self::REMOTE_WRITE | Self::REMOTE_ATOMIC)
    }
}

/// A registrar's name for a protection zone: a PZ in DAT, a protection domain in verbs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Zone(pub u64);

/// A registrar's name for a memory window, which is what DAT calls an RMR.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window(pub u64);

/// Which connections may use a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Every connection of its zone.
    Pz,
    /// The connection that bound it.
    Ep,
}

/// A range to register.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Range {
    pub address: u64,
    pub length: u64,
    pub access: Access,
    /// Peers name the first byte as 0, and not by `address`.
    pub zero_based: bool,
}

/// A registered range.
#[derive(Clone, Copy, Debug)]
pub struct Registration {
    /// The registrar's name for it.
    pub token: u64,
    /// The key of local segments; unique among live registrations.
    pub local_key: u32,
    /// The key that peers use.
    pub remote_key: u32,
    /// The address by which the transport wants local segments to name the first byte.
    pub origin: u64,
}

/// Memory that a registrar has allocated, and frees when this is dropped.
pub type Allocated = Box<dyn Send>;

/// The half of an adapter that registers memory.
///
/// It is called from any thread. The consumer's memory is registered and freed with no lock held, but core registers
/// buffers of its own, and asks its questions, under a device's lock. [`Registrar::next_key`] runs under that of the
/// IA's memory too. A `malloc` hook may re-enter
/// [`Registrar::deregister`], so an implementation holds no lock of its own across a call into C.
pub trait Registrar: Send + Sync {
    /// Makes a protection zone.
    fn create_zone(&self) -> Result<Zone, Refusal>;
    /// Frees a zone that nothing uses.
    fn free_zone(&self, zone: Zone);
    /// Registers a range. Windows may later be bound to it.
    fn register(&self, zone: Zone, range: Range) -> Result<Registration, Refusal>;
    /// Allocates zeroed pages and registers them. They start at the registration's origin.
    fn allocate(
        &self,
        _zone: Zone,
        _length: u64,
        _access: Access,
    ) -> Result<(Registration, Allocated), Refusal> {
        Err(Refusal::Unsupported)
    }
    /// The access that all pages of a registration allowed when it was made. A local segment that needs any other is
    /// put to [`Registrar::allows`]. A registrar that refuses such pages needs neither.
    fn assured(&self, _registration: &Registration) -> Access {
        Access::all()
    }
    /// Whether these registered bytes allow `access` now.
    fn allows(&self, _address: u64, _length: u64, _access: Access) -> bool {
        true
    }
    /// Whether the sink of an RDMA Read needs remote write access, as on iWARP adapters.
    fn reads_need_remote_write(&self) -> bool {
        false
    }
    /// Whether a peer's transfer, which a revocation or a close has failed to stop, may still reach these bytes.
    fn is_being_copied(&self, _address: u64, _length: u64) -> bool {
        false
    }
    /// Revokes a registration's keys.
    fn deregister(&self, registration: Registration);
    /// Makes an unbound window.
    fn create_window(&self, zone: Zone, scope: Scope) -> Result<Window, Refusal>;
    /// The key that the window gets from the bind that is posted next.
    fn next_key(&self, window: Window) -> u32;
    /// Unbinds and frees a window.
    fn free_window(&self, window: Window);
}
