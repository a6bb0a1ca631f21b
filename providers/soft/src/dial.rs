//! Choosing a link for a connection, and trying again while nobody listens.
//!
//! Programs publish their address just before they listen, so a missing listener gets a moment to appear.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use rudapl_core::{Close, Ending, Host, Qp, Refusal};

use crate::adapter::Soft;
use crate::link::{Cx, DialError, Link, Setup, refusal};
use crate::reactor::Part;

const PATIENCE: Duration = Duration::from_millis(100);
const PAUSE: Duration = Duration::from_millis(5);

/// An attempt that has had no answer yet.
pub struct Dial {
    setup: Setup,
    to: SocketAddr,
    data: Box<[u8]>,
    give_up: Instant,
}

impl Soft {
    pub(crate) fn dial(
        &mut self,
        host: &mut Host,
        setup: Setup,
        to: SocketAddr,
        data: &[u8],
    ) -> Result<(), Refusal> {
        self.dials
            .insert(setup.qp, Dial { setup, to, data: data.into(), give_up: Instant::now() + PATIENCE });
        self.attempt(host, setup.qp).inspect_err(|_| _ = self.dials.remove(&setup.qp))
    }

    fn attempt(&mut self, host: &mut Host, qp: Qp) -> Result<(), Refusal> {
        let Some(&Dial { setup, to, ref data, .. }) = self.dials.get(&qp) else { return Ok(()) };
        let cx = &mut Cx { host, common: &mut self.common };
        let mut outcome = Err(DialError::NoListener);
        if let Some(shm) = &mut self.shm {
            outcome = shm.dial(cx, setup, to, data).map(|conn| (Part::Shm, conn));
        }
        if let (Err(DialError::NoListener), Some(tcp)) = (&outcome, &mut self.tcp) {
            outcome = tcp.dial(cx, setup, to, data).map(|conn| (Part::Tcp, conn));
            // A local peer may have started to listen, on both links, between the two attempts.
            if let (Ok((_, spare)), Some(shm)) = (&outcome, &mut self.shm)
                && let Ok(conn) = shm.dial(cx, setup, to, data)
            {
                tcp.close(cx, *spare, Close::Abort);
                outcome = Ok((Part::Shm, conn));
            }
        }
        match outcome {
            Ok(route) => self.routes.set(qp, Some(route)),
            Err(DialError::NoListener) if self.tcp.is_some() || is_local(to) => self.redial(host, qp),
            Err(DialError::NoListener | DialError::Unreachable) => {
                log::info!("this IA has no way to reach {to}");
                cx.ended(qp, Ending::Unreachable);
            }
            Err(DialError::System(error)) => return Err(refusal("connect", &error)),
        }
        Ok(())
    }

    /// Nobody listens yet.
    pub(crate) fn redial(&mut self, host: &mut Host, qp: Qp) {
        self.close_link(host, qp, Close::Abort);
        let Some(dial) = self.dials.get(&qp) else { return };
        let (now, cx) = (Instant::now(), &mut Cx { host, common: &mut self.common });
        if now >= dial.give_up {
            log::info!("nobody listens at {}", dial.to);
            return cx.ended(qp, Ending::Refused);
        }
        // The host is there, so a timeout in the meantime is not UNREACHABLE.
        cx.reached(qp, 0);
        cx.host.rearm();
        self.redials.push_back((now + PAUSE, qp));
    }

    /// Makes the attempts that are due, and says whether there were any.
    pub(crate) fn run_redials(&mut self, host: &mut Host, now: Instant) -> bool {
        let due = self.redials.partition_point(|(at, _)| *at <= now);
        for (_, qp) in self.redials.drain(..due).collect::<Vec<_>>() {
            if self.attempt(host, qp).is_err() {
                Cx { host, common: &mut self.common }.ended(qp, Ending::Refused);
            }
        }
        due > 0
    }

    pub(crate) fn forget_dial(&mut self, qp: Qp) {
        if self.dials.remove(&qp).is_some() {
            self.redials.retain(|(_, waiting)| *waiting != qp);
        }
    }
}

fn is_local(to: SocketAddr) -> bool {
    to.ip().is_loopback() || rudapl_provider::net::interfaces().iter().any(|own| own.address == Some(to.ip()))
}
