//! An EVD that serves another device, of any IA, for its connection events or its asynchronous events.

use rudapl_abi::DAT_EVD_FLAGS;

use super::{Device, Transport};
use crate::error::Result;
use crate::event::{Effect, EvdRef, Relayed};
use crate::handle::Handle;

impl<T: Transport> Device<T> {
    /// Lets another device send the events of `flag` to an EVD, until it sends [`Relayed::Release`].
    pub fn evd_hold(&mut self, evd: Handle, flag: DAT_EVD_FLAGS, subtype: u32) -> Result<EvdRef> {
        self.host.check_evd(evd, flag, subtype)?;
        self.host.hold_evd(EvdRef::Local(evd));
        Ok(EvdRef::Foreign(evd))
    }

    /// Carries out another device's [`Effect::Tell`]. The object `to` may have been freed since.
    pub fn receive(&mut self, to: Handle, message: Relayed) {
        let host = &mut self.host;
        match (message, host.evds.get_mut(to)) {
            // Its EP may have been freed while it was on the way, and then it is too late to withdraw it (SRQ-22).
            (Relayed::Event(event), _)
                if event.last_buffer_of().is_some_and(|ep| !host.eps.exists_anywhere(ep)) => {}
            (Relayed::Event(event), Ok(_)) => host.push(to, event, true),
            (Relayed::Release, Ok(evd)) => evd.count_user(-1, None),
            (Relayed::Withdraw(ep), Ok(evd)) => evd.withdraw(ep),
            (Relayed::QueryActivity(ep), Ok(evd)) => {
                host.effects
                    .push_back(Effect::Tell { to: ep, message: Relayed::Activity(evd.activity(&host.cnos)) });
            }
            (Relayed::Activity(activity), _) if host.eps.get(to).is_ok() => {
                host.undelivered.note_activity(to.index, activity)
            }
            _ => {}
        }
    }
}
