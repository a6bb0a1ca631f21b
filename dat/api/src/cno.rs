//! Consumer notification objects.

use std::sync::Arc;
use std::time::Duration;

use rudapl_abi::*;

use crate::Result;
use crate::ia::Adapter;
use crate::object::{Object, arrived, call, debug_as_handle, wait_for};

/// Lets a thread sleep until any of several EVDs gets an event. See [`Evd::set_cno`](crate::Evd::set_cno).
#[derive(Clone)]
pub struct Cno(pub(crate) Arc<Object>);

debug_as_handle!(Cno, 0);

impl Cno {
    pub(crate) fn new(adapter: &Arc<Adapter>) -> Result<Self> {
        let mut cno = DAT_HANDLE_NULL;
        // SAFETY: the IA is open, the output is writable, and the handle is new.
        Ok(Self(Arc::new(unsafe {
            call!(adapter, dat_cno_create(adapter.handle.0, DAT_OS_WAIT_PROXY_AGENT_NULL, &mut cno))?;
            Object::new(adapter, cno, Some(rudapl_registry::dat_cno_free), Vec::new())
        })))
    }

    /// Sleeps until an event has arrived since the last wait, or for `timeout`, and tells which.
    ///
    /// One wake-up stands for any number of events, so poll every EVD until it is empty before waiting again.
    pub fn wait_timeout(&self, timeout: Duration) -> Result<bool> {
        let wait = |timeout| {
            let mut evd = DAT_HANDLE_NULL;
            // SAFETY: the CNO is live, and the output is writable.
            let status = unsafe { rudapl_registry::dat_cno_wait(self.0.raw(), timeout, &mut evd) };
            Ok(arrived("dat_cno_wait", status)?.then_some(()))
        };
        Ok(wait_for(timeout, wait)?.is_some())
    }
}
