//! A device: a set of DAT objects, and the transport that serves them. An IA has one, unless it is given more.
//!
//! The objects have the rules. This module finds them, and does what takes several of them or the transport. It has
//! two types for that, because calls go both ways:
//!
//! - [`Device`] is what the consumer's calls come to. It calls the transport.
//! - [`Host`] is the device without its transport. The transport reads its work there, and reports what has happened.
//!   `Host` cannot call the transport, so it queues an [`Action`](host::Action) for when the transport has returned.

mod complete;
mod connect;
mod ep;
mod evd;
mod host;
mod listen;
mod post;
mod progress;
mod relay;
mod short_cuts;
mod srq;
mod stat;
mod transport;
mod undelivered;

use std::sync::Arc;

use rudapl_abi::{
    DAT_ASYNC_ERROR_IA_CATASTROPHIC, DAT_CLOSE_ABRUPT_FLAG, DAT_CLOSE_FLAGS, DAT_CLOSE_GRACEFUL_FLAG,
    DAT_COUNT, DAT_EVD_ASYNC_FLAG, DAT_IA_CATASTROPHIC_ERROR, DAT_INVALID_STATE_IA_IN_USE,
};

pub(crate) use self::connect::{Attempt, Handshake};
pub(crate) use self::host::Action;
pub use self::host::Host;
pub(crate) use self::srq::hand_over;
pub use self::transport::{Armed, Transport};
use crate::c_bytes::CSlice;
use crate::compat::Compat;
use crate::error::{Error, Result, count_in, ensure};
use crate::event::{Effect, Evd, EvdRef, MAX_EVD_QLEN};
use crate::ext::Change;
use crate::handle::{Handle, Issuer, Kind};
use crate::memory::Memory;

/// The most EVDs, CNOs, service points or CRs that a device has, of each.
pub const MAX_OBJECTS: u32 = 1 << 18;

/// Its methods are the DAT calls. The caller holds a lock around it, and carries out its [`Effect`]s after each.
#[doc(hidden)]
pub struct Device<T> {
    pub(crate) host: Host,
    pub(crate) transport: T,
    /// How often the transport has been polled.
    polls: u64,
    /// See [`Device::take_has_worked`].
    has_worked: bool,
}

/// Where a new device's asynchronous events go.
#[derive(Clone, Copy, Debug)]
pub enum AsyncEvd {
    /// To a new EVD of at least this length (IA-4).
    Create(DAT_COUNT),
    /// To another device's EVD (IA-5), or nowhere (IA-6).
    Use(EvdRef),
}

impl<T: Transport> Device<T> {
    /// `dat_ia_open`.
    pub fn open(
        ia: Handle,
        transport: T,
        memory: Arc<Memory>,
        issuer: &Arc<dyn Issuer>,
        async_evd: AsyncEvd,
    ) -> Result<Self> {
        let mut host = Host::new(ia, memory, issuer, T::OFFLOADED);
        host.async_evd = match async_evd {
            AsyncEvd::Use(evd) => evd,
            AsyncEvd::Create(qlen) => {
                let qlen = count_in("async_evd_min_qlen", qlen, 0..=MAX_EVD_QLEN, 2)?.max(1) as DAT_COUNT;
                EvdRef::Local(
                    host.evds
                        .try_insert(Kind::Evd, |evd| Evd::new(evd, qlen, DAT_EVD_ASYNC_FLAG, Compat::Dat))?,
                )
            }
        };
        host.is_watched_always = !T::OFFLOADED || matches!(host.async_evd, EvdRef::Foreign(_));
        Ok(Self { host, transport, polls: 0, has_worked: false })
    }

    /// The IA's handle.
    pub fn ia(&self) -> Handle {
        self.host.ia
    }

    /// The IA's PZs, LMRs and RMRs.
    pub fn memory(&self) -> &Arc<Memory> {
        &self.host.memory
    }

    /// For `dat_ia_query`: the async EVD, and a fresh copy of the address, which programs write into.
    pub fn ia_query(&mut self) -> (EvdRef, CSlice) {
        let host = &mut self.host;
        host.queried_address.set_address((host.memory.capabilities().address, 0).into());
        (host.async_evd, host.queried_address.as_c())
    }

    /// `dat_ia_close` (IA-11 to IA-14). On success the caller carries out the effects, drops the device, and then
    /// calls [`Memory::close`].
    pub fn close(&mut self, flags: DAT_CLOSE_FLAGS) -> Result<()> {
        let (host, in_use) = (&mut self.host, Error::InvalidState(DAT_INVALID_STATE_IA_IN_USE));
        ensure!(
            matches!(flags, DAT_CLOSE_ABRUPT_FLAG | DAT_CLOSE_GRACEFUL_FLAG),
            Error::InvalidParameter(2),
            "flags is {flags:#x}, and must be abrupt or graceful"
        );
        if flags == DAT_CLOSE_GRACEFUL_FLAG {
            ensure!(host.memory.is_empty(), in_use, "the IA still has a PZ");
            host.check_only_cnos(in_use)?;
            if host.cnos.len() > 0 {
                host.compat.tolerate(in_use, format_args!("the IA still has a CNO"))?;
            }
        }
        // Waiters and agents hear of the close, and not of the flushes that it causes (IA-13).
        for cno in host.cnos.indices() {
            host.cnos[cno].dismiss(&mut host.effects);
        }
        self.stop_listening();
        for ep in self.host.eps.indices() {
            self.destroy_ep(ep);
        }
        for srq in self.host.srqs.indices() {
            self.destroy_srq(srq);
        }
        self.shutdown();
        let host = &mut self.host;
        if let evd @ EvdRef::Foreign(_) = host.async_evd {
            host.release_evd(evd);
        }
        let waited = host.evds.entries().filter(|(_, evd)| evd.has_waiter());
        host.effects.extend(waited.map(|(evd, _)| Effect::Wake(evd)));
        host.ext_on(Change::DeviceClosed);
        Ok(())
    }

    /// Lets completed Sends get on their way before the process exits.
    pub fn shutdown(&mut self) {
        self.drive(T::shutdown);
    }

    /// The device's own state can no longer be trusted: tells the program, and gives up every connection, service
    /// point and request. If that panics, another call goes on with what is left.
    pub fn fail(&mut self) {
        // `adapter_failed` raises the event only on the default device, so any other has to raise its own.
        if !self.host.has_failed && !self.host.is_default {
            self.host.raise(DAT_ASYNC_ERROR_IA_CATASTROPHIC, self.host.ia, DAT_IA_CATASTROPHIC_ERROR);
        }
        self.drive(|_, host| host.adapter_failed());
        self.stop_listening();
    }
}
