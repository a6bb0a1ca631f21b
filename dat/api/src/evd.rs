//! Event dispatchers.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rudapl_abi::*;

use crate::ep::Endpoint;
use crate::ia::Adapter;
use crate::object::{Object, arrived, call, count, debug_as_handle, lock, wait_for};
use crate::{Cno, EpId, Error, Event, Psp, Result};

/// A queue of events. One thread at a time may wait on it.
pub struct Evd(pub(crate) Arc<Dispatcher>);

debug_as_handle!(Evd, 0.object);

impl Evd {
    pub(crate) fn new(adapter: &Arc<Adapter>, length: usize, flags: DAT_EVD_FLAGS) -> Result<Self> {
        let (length, mut evd) = (count(length)?, DAT_HANDLE_NULL);
        // SAFETY: the IA is open, the output is writable, and the handle is new.
        Ok(Self::owning(unsafe {
            call!(adapter, dat_evd_create(adapter.handle.0, length, DAT_HANDLE_NULL, flags, &mut evd))?;
            Object::new(adapter, evd, Some(rudapl_registry::dat_evd_free), Vec::new())
        }))
    }

    /// # Safety
    /// `evd` must last as long as the IA.
    pub(crate) unsafe fn of_ia(adapter: &Arc<Adapter>, evd: DAT_EVD_HANDLE) -> Self {
        // SAFETY: the caller vouches for the handle.
        Self::owning(unsafe { Object::new(adapter, evd, None, Vec::new()) })
    }

    fn owning(object: Object) -> Self {
        Self(Arc::new(Dispatcher {
            object,
            cno: Mutex::new(None),
            connections: Mutex::new(Some(HashMap::new())),
        }))
    }

    /// Takes the oldest event, if there is one. Spinning on this gives the lowest latency.
    pub fn poll(&self) -> Result<Option<Event>> {
        let mut event = DAT_EVENT::default();
        // SAFETY: the EVD is live, the event is writable, and it is decoded at once.
        unsafe {
            loop {
                let turn = self.0.object.adapter.turn();
                let status = rudapl_registry::dat_evd_dequeue(self.0.object.raw(), &mut event);
                drop(turn);
                if !arrived("dat_evd_dequeue", status)? {
                    return Ok(None);
                }
                if let Some(event) = Event::decode(&event, &self.0)? {
                    return Ok(Some(event));
                }
            }
        }
    }

    /// Sleeps until there is an event. Signals do not end the wait.
    pub fn wait(&self) -> Result<Event> {
        loop {
            if let Some(event) = self.wait_once(DAT_TIMEOUT_INFINITE)? {
                return Ok(event);
            }
        }
    }

    /// Sleeps until there is an event, or for `timeout`.
    ///
    /// ```
    /// let evd = rudapl::Ia::open("rudapl-shm")?.evd(1)?;
    /// assert!(evd.wait_timeout(std::time::Duration::from_millis(1))?.is_none());
    /// # Ok::<(), rudapl::Error>(())
    /// ```
    pub fn wait_timeout(&self, timeout: Duration) -> Result<Option<Event>> {
        wait_for(timeout, |timeout| self.wait_once(timeout))
    }

    /// Listens on `qualifier`, DAT's word for a port. Requests arrive here as [`Event::Request`].
    pub fn listen(&self, qualifier: u64) -> Result<Psp> {
        Psp::new(&self.0, Some(qualifier))
    }

    /// Listens on a qualifier that is free.
    pub fn listen_any(&self) -> Result<Psp> {
        Psp::new(&self.0, None)
    }

    /// Makes events that arrive from now on wake `cno`, in place of any earlier one.
    pub fn set_cno(&self, cno: Option<&Cno>) -> Result<()> {
        self.0.set_cno(cno.map(|cno| cno.0.clone()))
    }

    fn wait_once(&self, timeout: DAT_TIMEOUT) -> Result<Option<Event>> {
        let mut event = DAT_EVENT::default();
        // SAFETY: the EVD is live, the outputs are writable, and the event is decoded at once.
        unsafe {
            let status = rudapl_registry::dat_evd_wait(self.0.object.raw(), timeout, 1, &mut event, &mut 0);
            if !arrived("dat_evd_wait", status)? {
                return Ok(None);
            }
            Event::decode(&event, &self.0)?.map_or_else(|| self.poll(), |event| Ok(Some(event)))
        }
    }
}

impl Drop for Evd {
    fn drop(&mut self) {
        // Nobody can take an event any more, so no EP needs to outlast one.
        let connections = lock(&self.0.connections).take();
        drop(connections);
    }
}

/// The provider's EVD, which lives on while an EP or PSP feeds it.
pub(crate) struct Dispatcher {
    pub object: Object,
    cno: Mutex<Option<Arc<Object>>>,
    /// The EPs that will report here, each kept until its last event is taken: an event names its EP by a
    /// handle that could be reused, and points into the EP's memory. `None` once the [`Evd`] is gone.
    connections: Mutex<Option<HashMap<EpId, Arc<Endpoint>>>>,
}

impl Dispatcher {
    /// Keeps `ep` if `begin` starts its connection.
    pub fn connect(&self, ep: &Arc<Endpoint>, begin: impl FnOnce() -> Result<()>) -> Result<()> {
        // Locked throughout, since another thread may take the outcome at once.
        let mut connections = lock(&self.connections);
        begin()?;
        if let Some(connections) = &mut *connections {
            connections.insert(ep.id(), ep.clone());
        }
        Ok(())
    }

    /// The EP that a connection event names.
    pub fn connected(&self, ep: EpId, is_last_event: bool) -> Option<Arc<Endpoint>> {
        let mut connections = lock(&self.connections);
        let connections = connections.as_mut()?;
        if is_last_event { connections.remove(&ep) } else { connections.get(&ep).cloned() }
    }

    fn set_cno(&self, cno: Option<Arc<Object>>) -> Result<(), Error> {
        let (object, mut current) = (&self.object, lock(&self.cno));
        cno.iter().try_for_each(|cno| cno.check_ia(&object.adapter))?;
        let handle = cno.as_ref().map_or(DAT_HANDLE_NULL, |cno| cno.raw());
        // SAFETY: both handles are live, and the CNO is kept while it is attached.
        unsafe { call!(object.adapter, dat_evd_modify_cno(object.raw(), handle)) }?;
        *current = cno;
        Ok(())
    }
}

impl Drop for Dispatcher {
    fn drop(&mut self) {
        // The async EVD outlives this, and would keep its CNO from being freed.
        if lock(&self.cno).is_some() {
            let _ = self.set_cno(None);
        }
    }
}
