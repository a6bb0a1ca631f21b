//! The consumer notification object (CNO): one thing to wait on for many EVDs.

use std::collections::VecDeque;

use rudapl_abi::{DAT_FD, DAT_INVALID_STATE_CNO_IN_USE};

use super::Effect;
use crate::error::{Error, Result, ensure};
use crate::handle::Handle;

/// A consumer's function and its first argument, as addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Agent {
    pub function: usize,
    pub data: usize,
}

/// A descriptor that is readable exactly while its CNO is triggered (CNO-13).
pub trait Signal: Send {
    /// Makes it readable, or not.
    fn set(&self, readable: bool);
    /// Its number.
    fn descriptor(&self) -> DAT_FD;
}

/// How a CNO tells of a trigger, besides releasing a waiter.
pub enum Proxy {
    None,
    Agent(Agent),
    Signal(Box<dyn Signal>),
}

pub struct Cno {
    handle: Handle,
    proxy: Proxy,
    /// How many EVDs trigger it.
    evds: u32,
    waiters: u32,
    /// The EVD that triggered it last, or null if that is gone.
    triggered: Option<Handle>,
    /// How often every waiter has been sent away (CNO-6).
    dismissals: u64,
}

impl Cno {
    pub(crate) fn new(handle: Handle, proxy: Proxy) -> Self {
        Self { handle, proxy, evds: 0, waiters: 0, triggered: None, dismissals: 0 }
    }

    /// What `dat_cno_query` reports (CNO-14).
    pub fn proxy(&self) -> &Proxy {
        &self.proxy
    }

    /// It can be freed only with no EVD and no waiter (CNO-11).
    pub(crate) fn check_unused(&self) -> Result<()> {
        let (in_use, &Self { evds, waiters, .. }) = (Error::InvalidState(DAT_INVALID_STATE_CNO_IN_USE), self);
        ensure!(evds == 0 && waiters == 0, in_use, "the CNO still has {evds} EVDs and {waiters} waiters");
        Ok(())
    }

    /// `dat_cno_modify_agent` (CNO-7). A CNO that has a descriptor keeps it (CNO-13).
    pub fn set_agent(&mut self, agent: Option<Agent>) -> Result<()> {
        if matches!(self.proxy, Proxy::Signal(_)) {
            ensure!(
                agent.is_none(),
                Error::InvalidParameter(2),
                "agent is set, and the CNO has a descriptor"
            );
            return Ok(());
        }
        self.proxy = agent.map_or(Proxy::None, Proxy::Agent);
        Ok(())
    }

    /// Starts `dat_cno_wait`, and returns the ticket for [`Cno::end_wait`].
    pub fn begin_wait(&mut self) -> u64 {
        self.waiters += 1;
        self.dismissals
    }

    /// Ends the wait if it is over, or in any case if there is a reason to `stop` (CNO-3 to CNO-6).
    pub fn end_wait(&mut self, ticket: u64, stop: Option<Error>) -> Option<Result<Handle>> {
        let evd = if self.dismissals == ticket { self.take_trigger() } else { Some(Handle::NULL) };
        let result = match (evd, stop) {
            (Some(evd), _) => Ok(evd),
            (None, Some(Error::TimeoutExpired)) => Err(Error::QueueEmpty),
            (None, stop) => Err(stop?),
        };
        self.abandon_wait();
        Some(result)
    }

    /// Ends a wait without taking the trigger.
    pub fn abandon_wait(&mut self) {
        self.waiters -= 1;
    }

    /// One of its EVDs has an event. It stays triggered until the program takes the trigger (CNO-3, CNO-7, CNO-8).
    pub(crate) fn trigger(&mut self, evd: Handle, effects: &mut VecDeque<Effect>) {
        if self.triggered.replace(evd).is_some() {
            return;
        }
        if let Proxy::Signal(signal) = &self.proxy {
            signal.set(true);
        }
        self.alert(evd, effects);
    }

    /// Wakes the waiters, and calls the agent, which is used up by that.
    fn alert(&mut self, evd: Handle, effects: &mut VecDeque<Effect>) {
        if self.waiters > 0 {
            effects.push_back(Effect::Wake(self.handle));
        }
        if let Proxy::Agent(agent) = self.proxy {
            self.proxy = Proxy::None;
            effects.push_back(Effect::Call { agent, evd });
        }
    }

    /// Whether the program has dealt with the last trigger, and stands ready to hear of the next.
    pub(crate) fn is_awaited(&self) -> bool {
        self.triggered.is_none() && (self.waiters > 0 || !matches!(self.proxy, Proxy::None))
    }

    /// Ends every wait with a null EVD, since no event can come any more (CNO-6).
    pub(crate) fn dismiss(&mut self, effects: &mut VecDeque<Effect>) {
        self.dismissals += 1;
        self.alert(Handle::NULL, effects);
    }

    pub(crate) fn add_evd(&mut self) {
        self.evds += 1;
    }

    /// An EVD has been given another CNO, or has been `freed`.
    pub(crate) fn remove_evd(&mut self, evd: Handle, freed: bool, effects: &mut VecDeque<Effect>) {
        self.evds -= 1;
        if freed && self.triggered == Some(evd) {
            self.triggered = Some(Handle::NULL);
        }
        if freed && self.evds == 0 {
            self.take_trigger();
            self.dismiss(effects);
        }
    }

    /// Resets it, and returns the EVD that has triggered it (CNO-12).
    pub fn take_trigger(&mut self) -> Option<Handle> {
        let evd = self.triggered.take()?;
        if let Proxy::Signal(signal) = &self.proxy {
            signal.set(false);
        }
        Some(evd)
    }
}
