//! The endpoints of a device, and which of them may take the short cuts.

use rudapl_core::Qp;

use crate::data::dense_map::DenseMap;
use crate::data::endpoint::{Endpoint, Kind, Phase};

/// No queue pair has this number, since a number has 24 bits.
const NOT_PLAIN: u32 = u32::MAX;

/// With each endpoint is its queue pair's number if it is known to be plain, and otherwise [`NOT_PLAIN`]. Any change but
/// a short cut's goes through [`Endpoints::get_mut`], which forgets that it was plain. So the answer is never out of date.
pub struct Endpoints {
    all: DenseMap<(u32, Endpoint)>,
    /// An SRQ's completion names only a queue pair's number. This cache gives the endpoint for it, if that is plain. The
    /// number's low bits choose the place, and an endpoint that finds its place taken goes the general way once.
    plain_by_number: Box<[(u32, Qp); PLACES]>,
}

const PLACES: usize = 1024;

impl Endpoints {
    pub fn new() -> Self {
        Self { all: DenseMap::new(), plain_by_number: Box::new([(NOT_PLAIN, 0); PLACES]) }
    }

    pub fn insert(&mut self, qp: Qp, endpoint: Endpoint) -> &mut Endpoint {
        &mut self.all.insert(qp, (NOT_PLAIN, endpoint)).1
    }

    pub fn get(&self, qp: Qp) -> Option<&Endpoint> {
        self.all.get(qp).map(|(_, endpoint)| endpoint)
    }

    pub fn get_mut(&mut self, qp: Qp) -> Option<&mut Endpoint> {
        let (plain_number, endpoint) = self.all.get_mut(qp)?;
        *plain_number = NOT_PLAIN;
        self.plain_by_number[endpoint.number as usize % PLACES].0 = NOT_PLAIN;
        Some(endpoint)
    }

    /// The general path calls this after a post or a completion, so that the next one can take the short cut.
    pub fn update_is_plain(&mut self, qp: Qp) {
        if let Some((plain_number, endpoint)) =
            self.all.get_mut(qp).filter(|(_, endpoint)| endpoint.is_plain())
        {
            *plain_number = endpoint.number;
            self.plain_by_number[endpoint.number as usize % PLACES] = (endpoint.number, qp);
        }
    }

    /// The endpoint if it is plain. The caller only counts a post, which leaves it so.
    #[inline(always)]
    pub fn plain(&mut self, qp: Qp) -> Option<&mut Endpoint> {
        let (plain_number, endpoint) = self.all.get_mut(qp)?;
        (*plain_number != NOT_PLAIN).then_some(endpoint)
    }

    /// The same for a success, which is the endpoint's only if it has the `number` of its queue pair.
    #[inline(always)]
    pub fn plain_with(&mut self, qp: Qp, number: u32) -> Option<&mut Endpoint> {
        let (plain_number, endpoint) = self.all.get_mut(qp)?;
        (*plain_number == number).then_some(endpoint)
    }

    /// The plain endpoint whose queue pair has this number, if it is known.
    #[inline(always)]
    pub fn plain_by_number(&self, number: u32) -> Option<Qp> {
        let (found, qp) = self.plain_by_number[number as usize % PLACES];
        (found == number).then_some(qp)
    }

    pub fn remove(&mut self, qp: Qp) -> Option<Endpoint> {
        self.get_mut(qp)?;
        self.all.remove(qp).map(|entry| entry.1)
    }
}

impl Endpoint {
    /// Whether it has a working connection, and the device has all of its requests and Recvs.
    fn is_plain(&self) -> bool {
        let symptoms = &self.symptoms;
        self.kind != Kind::Ud
            && self.phase != Phase::Requested
            && !(symptoms.stopped || symptoms.sends_ended || symptoms.recvs_ended)
            && !(self.backlog || self.draining || self.recvs_wait)
            && self.binding.is_none()
            && self.sends.is_in_order()
    }
}
