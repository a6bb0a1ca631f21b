//! The calls on EVDs and CNOs, and how an event gets onto an EVD and off it.

use rudapl_abi::{
    DAT_ASYNC_ERROR_EVD_OVERFLOW, DAT_COUNT, DAT_EVD_FLAGS, DAT_EVD_OVERFLOW_ERROR, DAT_EVENT_NUMBER,
    DAT_INVALID_STATE_EVD_ASYNC, DCNT_EVD_DEQUEUE, DCNT_EVD_DEQUEUE_NOT_FOUND, DCNT_EVD_DEQUEUE_POLL,
    DCNT_IA_EVD_CREATE, DCNT_IA_EVD_FREE,
};

use super::{Action, Device, Host, Transport};
use crate::adapter::Ending;
use crate::c_bytes::CSlice;
use crate::error::{Error, Result, ensure};
use crate::event::{Cno, Completion, Effect, Evd, EvdRef, Event, Overflow, Proxy, Relayed};
use crate::ext::{Change, QueueKind};
use crate::handle::{Handle, Kind};

impl Host {
    /// Queues a connection event or an asynchronous one, whose EVD may be another device's.
    pub(crate) fn deliver(&mut self, to: EvdRef, event: Event) {
        match to {
            EvdRef::None => {}
            EvdRef::Local(evd) => self.push(evd, event, true),
            EvdRef::Foreign(to) => {
                self.effects.push_back(Effect::Tell { to, message: Relayed::Event(event) })
            }
        }
    }

    /// Queues an event on an EVD of this device, and deals with an overflow (EVD-24, EVD-25).
    #[inline(never)]
    pub(crate) fn push(&mut self, handle: Handle, event: Event, notifies: bool) {
        let overflow = self.evds[handle.index].push(event);
        if notifies {
            self.evds[handle.index].notify(&mut self.cnos, &mut self.effects);
        }
        let Some(Overflow { is_new, dropped }) = overflow else { return };
        if let Some(completion) = dropped.as_ref().and_then(Event::posted_completion) {
            self.reaped(completion);
            self.ended(completion.ep.index, Ending::Broken);
        }
        // The async EVD grows without a word (IA-4).
        if is_new && self.async_evd != EvdRef::Local(handle) {
            let qlen = self.evds[handle.index].info().qlen;
            log::warn!("an EVD of length {qlen} has overflowed; dequeue sooner or make it longer");
            self.raise(DAT_ASYNC_ERROR_EVD_OVERFLOW, handle, DAT_EVD_OVERFLOW_ERROR);
        }
    }

    /// [`Host::push`] for the data path.
    #[inline(always)]
    pub(crate) fn push_completion(&mut self, handle: Handle, completion: Completion, notifies: bool) {
        #[cold]
        fn push_slowly(host: &mut Host, evd: Handle, completion: Completion, notifies: bool) {
            host.push(evd, Event::Dto(completion), notifies);
        }
        let evd = &mut self.evds[handle.index];
        if !evd.push_completion(|| Some(completion)) {
            push_slowly(self, handle, completion, notifies);
        } else if notifies && evd.has_listener() {
            evd.notify(&mut self.cnos, &mut self.effects);
        }
    }

    fn pop(&mut self, evd: Handle) -> Option<Event> {
        let mut event = self.evds[evd.index].pop()?;
        match &mut event {
            Event::Dto(completion) => self.reaped(completion),
            // Private data goes with its EP, which may have been freed since (CR-9).
            Event::Connection { ep, data, .. } if !self.eps.exists_anywhere(*ep) => *data = CSlice::default(),
            Event::Ext(event) => self.ext_dequeued(evd, event),
            _ => {}
        }
        Some(event)
    }

    /// A completion has been dequeued or discarded. A Recv's no longer counts for its EP or its SRQ (SRQ-7).
    #[inline(always)]
    pub(crate) fn reaped(&mut self, completion: &Completion) {
        if !completion.operation.is_recv() {
            return;
        }
        if let Ok(ep) = self.eps.get_mut(completion.ep) {
            ep.count_queued(-1);
        }
        if let Some(Ok(srq)) = completion.srq.get().map(|srq| self.srqs.get_mut(srq)) {
            srq.reap();
        }
    }

    /// Checks that an EVD takes the events of `flag`. `subtype` is that of the error, and names the EVD's role.
    pub(crate) fn check_evd(&self, evd: Handle, flag: DAT_EVD_FLAGS, subtype: u32) -> Result<()> {
        let invalid = Error::InvalidHandle(subtype);
        let flags = self.evds.get(evd).or(Err(invalid))?.info().flags;
        ensure!(flags & flag != 0, invalid, "the EVD's flags are {flags:#x}, and lack {flag:#x}");
        Ok(())
    }

    /// Counts a user of an EVD. Another device's has counted it already, in [`Device::evd_hold`].
    pub(crate) fn hold_evd(&mut self, evd: EvdRef) {
        if let EvdRef::Local(evd) = evd {
            self.evds[evd.index].count_user(1, None);
        }
    }

    pub(crate) fn release_evd(&mut self, evd: EvdRef) {
        match evd {
            EvdRef::None => {}
            EvdRef::Local(evd) => self.evds[evd.index].count_user(-1, None),
            EvdRef::Foreign(to) => self.effects.push_back(Effect::Tell { to, message: Relayed::Release }),
        }
    }
}

impl<T: Transport> Device<T> {
    /// Finds an EVD, for a call that concerns nothing else.
    pub fn evd(&mut self, evd: Handle) -> Result<&mut Evd> {
        self.host.evds.get_mut(evd)
    }

    /// Finds a CNO, likewise.
    pub fn cno(&mut self, cno: Handle) -> Result<&mut Cno> {
        self.host.cnos.get_mut(cno)
    }

    /// `dat_evd_create`.
    pub fn evd_create(
        &mut self,
        qlen: DAT_COUNT,
        cno: Option<Handle>,
        flags: DAT_EVD_FLAGS,
    ) -> Result<Handle> {
        let host = &mut self.host;
        let qlen = host.ext_depth(QueueKind::Evd, qlen, 2)?;
        cno.map(|cno| host.cnos.get(cno)).transpose()?;
        let evd = host.evds.try_insert(Kind::Evd, |evd| Evd::new(evd, qlen, flags, host.compat))?;
        host.memory.count(DCNT_IA_EVD_CREATE);
        self.evd_modify_cno(evd, cno).map(|()| evd)
    }

    /// `dat_evd_free` (EVD-26).
    pub fn evd_free(&mut self, handle: Handle) -> Result<()> {
        let host = &mut self.host;
        let (evd, is_async) = (host.evds.get(handle)?, host.async_evd == EvdRef::Local(handle));
        ensure!(
            !is_async,
            Error::InvalidState(DAT_INVALID_STATE_EVD_ASYNC),
            "the async EVD is freed only with its IA"
        );
        evd.check_unused()?;
        while let Some(event) = host.pop(handle) {
            // Nobody can answer such a request any more.
            if let Event::Request { cr, .. } = event
                && host.crs.get(cr).is_ok()
            {
                let request = host.discard_cr(cr.index);
                host.actions.push_back(Action::Refuse(request));
            }
        }
        let evd = host.evds.remove(handle.index);
        host.effects.extend(evd.has_waiter().then_some(Effect::Wake(handle)));
        if let Some(cno) = evd.info().cno.get() {
            host.cnos[cno.index].remove_evd(handle, true, &mut host.effects);
        }
        host.memory.count(DCNT_IA_EVD_FREE);
        self.run_actions();
        Ok(())
    }

    /// `dat_evd_resize`.
    pub fn evd_resize(&mut self, evd: Handle, qlen: DAT_COUNT) -> Result<()> {
        let qlen = self.host.ext_depth(QueueKind::Evd, qlen, 2);
        self.evd(evd)?.resize(qlen?)?;
        self.host.ext_on(Change::EvdResized(evd));
        self.run_actions();
        Ok(())
    }

    /// `dat_evd_set_unwaitable` and `dat_evd_clear_unwaitable`.
    pub fn evd_set_waitable(&mut self, evd: Handle, waitable: bool) -> Result<()> {
        let wake = self.evd(evd)?.set_waitable(waitable);
        self.host.effects.extend(wake);
        Ok(())
    }

    /// `dat_evd_modify_cno` (CNO-9, CNO-10).
    pub fn evd_modify_cno(&mut self, handle: Handle, cno: Option<Handle>) -> Result<()> {
        let host = &mut self.host;
        let evd = host.evds.get_mut(handle)?;
        if let Some(cno) = cno {
            host.cnos.get_mut(cno)?.add_evd();
        }
        if let Some(old) = evd.replace_cno(cno.unwrap_or_default()).get() {
            host.cnos[old.index].remove_evd(handle, false, &mut host.effects);
        }
        Ok(())
    }

    /// `dat_evd_post_se`.
    pub fn evd_post_se(&mut self, evd: Handle, number: DAT_EVENT_NUMBER, pointer: usize) -> Result<()> {
        self.evd(evd)?.check_software_event(number)?;
        self.host.push(evd, Event::Software(pointer), true);
        Ok(())
    }

    /// `dat_evd_dequeue` (EVD-5, EVD-6). An EVD that is empty polls the transport first.
    ///
    /// A completion goes to `take`, and any other event to `take_other`. That spares a completion being moved about as an
    /// [`Event`], which is much larger.
    #[inline(always)]
    pub fn dequeue_with<R>(
        &mut self,
        handle: Handle,
        take: impl FnOnce(Completion) -> R,
        take_other: impl FnOnce(Event) -> R,
    ) -> Result<R> {
        let mut evd = self.host.evds.get_mut(handle)?;
        evd.check_no_waiter()?;
        evd.count(DCNT_EVD_DEQUEUE);
        if evd.needs_poll() {
            evd.count(DCNT_EVD_DEQUEUE_POLL);
            self.poll();
            evd = &mut self.host.evds[handle.index];
            if evd.needs_poll() {
                evd.count(DCNT_EVD_DEQUEUE_NOT_FOUND);
                return Err(Error::QueueEmpty);
            }
        }
        let Some(completion) = evd.pop_completion() else { return self.take_event(handle).map(take_other) };
        self.host.reaped(&completion);
        Ok(take(completion))
    }

    /// Takes the oldest event without polling, which is all that a failed device can do.
    #[inline(never)]
    pub fn take_event(&mut self, evd: Handle) -> Result<Event> {
        self.evd(evd)?.check_no_waiter()?;
        let event = self.host.pop(evd);
        self.run_actions();
        event.ok_or(Error::QueueEmpty)
    }

    /// Starts `dat_evd_wait`: the caller owns the EVD until [`Device::evd_wait_end`] has a result.
    pub fn evd_wait_begin(&mut self, evd: Handle, threshold: DAT_COUNT) -> Result<()> {
        self.host.evds.get_mut(evd)?.begin_wait(threshold, self.host.compat)
    }

    /// Ends the wait if it is over, or in any case if there is a reason to `stop`. Also gives how many events are left.
    #[inline]
    pub fn evd_wait_end(&mut self, handle: Handle, stop: Option<Error>) -> Option<(Result<Event>, u32)> {
        let Ok(evd) = self.evd(handle) else { return Some((Err(Error::Abort), 0)) };
        let event = evd.end_wait(stop)?.and_then(|()| self.take_event(handle));
        Some((event, self.host.evds[handle.index].len()))
    }

    /// `dat_cno_create` and `dat_cno_fd_create`.
    pub fn cno_create(&mut self, proxy: Proxy) -> Result<Handle> {
        self.host.watch_always();
        self.host.cnos.insert(|cno| Cno::new(cno, proxy))
    }

    /// `dat_cno_free`.
    pub fn cno_free(&mut self, cno: Handle) -> Result<()> {
        self.cno(cno)?.check_unused()?;
        self.host.cnos.remove(cno.index);
        Ok(())
    }
}
