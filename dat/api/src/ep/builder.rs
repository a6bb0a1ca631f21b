//! An endpoint's settings.

use std::ptr;
use std::sync::Arc;

use rudapl_abi::*;

use super::Endpoint;
use crate::ia::Subject;
use crate::ledger::QueueId;
use crate::object::{Object, Parent, call, count, lock};
use crate::{Ep, Evd, Pz, Result, Srq};

const DEFAULT_DEPTH: usize = 64;
const MAX_READS: usize = 16;

/// Creates [`Ep`]s with other than the default settings.
///
/// ```
/// let ia = rudapl::Ia::open("rudapl-shm")?;
/// let (pz, connections, messages) = (ia.pz()?, ia.evd(16)?, ia.evd(1024)?);
/// let srq = pz.srq(1024)?;
/// let ep = pz.ep_builder(&connections).recv_evd(&messages).srq(&srq).request_depth(8).build()?;
/// assert_eq!(srq.usage(&ep)?.queued, 0);
/// # Ok::<(), rudapl::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct EpBuilder<'a> {
    pz: &'a Pz,
    connection_evd: &'a Evd,
    recv_evd: &'a Evd,
    request_evd: &'a Evd,
    srq: Option<&'a Srq>,
    recv_depth: usize,
    request_depth: usize,
    strict_srq_post: bool,
    watermarks_count_queued: bool,
}

impl<'a> EpBuilder<'a> {
    pub(crate) fn new(pz: &'a Pz, evd: &'a Evd) -> Self {
        Self {
            pz,
            connection_evd: evd,
            recv_evd: evd,
            request_evd: evd,
            srq: None,
            recv_depth: DEFAULT_DEPTH,
            request_depth: DEFAULT_DEPTH,
            strict_srq_post: false,
            watermarks_count_queued: false,
        }
    }

    /// Where Recvs complete.
    pub fn recv_evd(self, recv_evd: &'a Evd) -> Self {
        Self { recv_evd, ..self }
    }

    /// Where Sends, Writes, Reads and atomics complete.
    pub fn request_evd(self, request_evd: &'a Evd) -> Self {
        Self { request_evd, ..self }
    }

    /// Takes receive buffers from an SRQ.
    pub fn srq(self, srq: &'a Srq) -> Self {
        Self { srq: Some(srq), ..self }
    }

    /// How many Recvs may be posted at once. The default is 64.
    pub fn recv_depth(self, recv_depth: usize) -> Self {
        Self { recv_depth, ..self }
    }

    /// How many other transfers may be posted at once. The default is 64.
    pub fn request_depth(self, request_depth: usize) -> Self {
        Self { request_depth, ..self }
    }

    /// Makes [`Ep::post_recv`] fail where it would pass the buffer to the SRQ.
    pub fn strict_srq_post(self) -> Self {
        Self { strict_srq_post: true, ..self }
    }

    /// Makes [`Ep::set_watermarks`] count SRQ completions that wait in the EVD too. Without this an EP
    /// with an SRQ holds one buffer at most.
    pub fn watermarks_count_queued(self) -> Self {
        Self { watermarks_count_queued: true, ..self }
    }

    /// Creates the EP.
    pub fn build(self) -> Result<Ep> {
        let (pz, adapter) = (&self.pz.object, &self.pz.object.adapter);
        let evds = [self.recv_evd, self.request_evd, self.connection_evd];
        let mut parents: Vec<Parent> = vec![pz.clone()];
        for evd in evds {
            evd.0.object.check_ia(adapter)?;
            parents.push(evd.0.clone());
        }
        if let Some(srq) = self.srq {
            srq.0.object.check_ia(adapter)?;
            parents.push(srq.0.clone());
        }
        let mut named = self.named_attributes();
        let attributes = self.attributes(&mut named)?;
        let ([recvs, requests, connections], ia) = (evds.map(|evd| evd.0.object.raw()), adapter.handle.0);
        let mut ep = DAT_HANDLE_NULL;
        // SAFETY: the handles are live and become parents, the output is writable, and the EP's handle is new.
        let object = unsafe {
            match self.srq.map(|srq| srq.0.object.raw()) {
                None => call!(
                    adapter,
                    dat_ep_create(ia, pz.raw(), recvs, requests, connections, &attributes, &mut ep)
                ),
                Some(srq) => {
                    call!(
                        adapter,
                        dat_ep_create_with_srq(
                            ia,
                            pz.raw(),
                            recvs,
                            requests,
                            connections,
                            srq,
                            &attributes,
                            &mut ep
                        )
                    )
                }
            }?;
            Object::new(adapter, ep, Some(rudapl_registry::dat_ep_free), parents)
        };
        lock(&adapter.subjects).insert(object.handle, Subject::Ep);
        let queue = QueueId::new();
        let recv_queue = self.srq.map_or(queue, |srq| srq.0.queue);
        Ok(Ep(Arc::new(Endpoint {
            object,
            connection_evd: self.connection_evd.0.clone(),
            queue,
            recv_queue,
        })))
    }

    fn named_attributes(&self) -> Vec<DAT_NAMED_ATTR> {
        let choices = [
            (self.strict_srq_post, DAT_RUDAPL_ATTR_SRQ_POST, c"strict"),
            (self.watermarks_count_queued, DAT_RUDAPL_ATTR_WATERMARK, c"queued"),
        ];
        let chosen = choices.into_iter().filter(|choice| choice.0);
        chosen.map(|(_, name, value)| DAT_NAMED_ATTR { name: name.as_ptr(), value: value.as_ptr() }).collect()
    }

    fn attributes(&self, named: &mut [DAT_NAMED_ATTR]) -> Result<DAT_EP_ATTR> {
        let limits = &self.pz.limits;
        let reads = count(limits.reads_per_ep.min(MAX_READS))?;
        Ok(DAT_EP_ATTR {
            service_type: DAT_SERVICE_TYPE_RC,
            max_message_size: limits.message_size as DAT_SEG_LENGTH,
            max_rdma_size: limits.rdma_size as DAT_SEG_LENGTH,
            max_recv_dtos: count(self.recv_depth)?,
            max_request_dtos: count(self.request_depth)?,
            max_recv_iov: 1,
            max_request_iov: 1,
            max_rdma_read_iov: 1,
            max_rdma_write_iov: 1,
            max_rdma_read_in: reads,
            max_rdma_read_out: reads,
            srq_soft_hw: DAT_WATERMARK_INFINITE,
            ep_provider_specific_count: count(named.len())?,
            ep_provider_specific: if named.is_empty() { ptr::null_mut() } else { named.as_mut_ptr() },
            ..Default::default()
        })
    }
}
