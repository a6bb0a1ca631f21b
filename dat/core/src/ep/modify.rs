//! `dat_ep_modify`: which fields of an EP may change in which state (EP-37 to EP-43).

use rudapl_abi::{
    DAT_EP_FIELD_ALL, DAT_EP_FIELD_COMM, DAT_EP_FIELD_CONNECT_EVD_HANDLE,
    DAT_EP_FIELD_EP_ATTR_MAX_MESSAGE_SIZE, DAT_EP_FIELD_EP_ATTR_MAX_RDMA_READ_IN,
    DAT_EP_FIELD_EP_ATTR_MAX_RDMA_READ_IOV, DAT_EP_FIELD_EP_ATTR_MAX_RDMA_READ_OUT,
    DAT_EP_FIELD_EP_ATTR_MAX_RDMA_SIZE, DAT_EP_FIELD_EP_ATTR_MAX_RDMA_WRITE_IOV,
    DAT_EP_FIELD_EP_ATTR_MAX_RECV_DTOS, DAT_EP_FIELD_EP_ATTR_MAX_RECV_IOV,
    DAT_EP_FIELD_EP_ATTR_MAX_REQUEST_DTOS, DAT_EP_FIELD_EP_ATTR_MAX_REQUEST_IOV,
    DAT_EP_FIELD_EP_ATTR_NUM_PROVIDER_ATTR, DAT_EP_FIELD_EP_ATTR_NUM_TRANSPORT_ATTR,
    DAT_EP_FIELD_EP_ATTR_PROVIDER_SPECIFIC_ATTR, DAT_EP_FIELD_EP_ATTR_QOS,
    DAT_EP_FIELD_EP_ATTR_RECV_COMPLETION_FLAGS, DAT_EP_FIELD_EP_ATTR_REQUEST_COMPLETION_FLAGS,
    DAT_EP_FIELD_EP_ATTR_SERVICE_TYPE, DAT_EP_FIELD_EP_ATTR_SRQ_SOFT_HW,
    DAT_EP_FIELD_EP_ATTR_TRANSPORT_SPECIFIC_ATTR, DAT_EP_FIELD_EP_STATE, DAT_EP_FIELD_IA_HANDLE,
    DAT_EP_FIELD_LOCAL_IA_ADDRESS_PTR, DAT_EP_FIELD_LOCAL_PORT_QUAL, DAT_EP_FIELD_PZ_HANDLE,
    DAT_EP_FIELD_RECV_EVD_HANDLE, DAT_EP_FIELD_REMOTE_IA_ADDRESS_PTR, DAT_EP_FIELD_REMOTE_PORT_QUAL,
    DAT_EP_FIELD_REQUEST_EVD_HANDLE, DAT_EP_FIELD_SRQ_HANDLE, DAT_EP_PARAM_MASK,
};

use super::{Ep, EpAttr, EpConfig, EpLinks, EpState};
use crate::adapter::Capabilities;
use crate::compat::Compat;
use crate::error::{Error, Result, ensure};

/// New values for the fields that a mask selects; the others are ignored.
#[derive(Clone, Copy, Debug, Default)]
pub struct EpChange {
    pub links: EpLinks,
    pub attr: EpAttr,
}

/// The fields that never change (EP-38).
const FIXED: u64 = DAT_EP_FIELD_IA_HANDLE
    | DAT_EP_FIELD_EP_STATE
    | DAT_EP_FIELD_LOCAL_IA_ADDRESS_PTR
    | DAT_EP_FIELD_LOCAL_PORT_QUAL
    | DAT_EP_FIELD_REMOTE_IA_ADDRESS_PTR
    | DAT_EP_FIELD_REMOTE_PORT_QUAL
    | DAT_EP_FIELD_SRQ_HANDLE;
const PROVIDER_SPECIFIC: u64 =
    DAT_EP_FIELD_EP_ATTR_NUM_PROVIDER_ATTR | DAT_EP_FIELD_EP_ATTR_PROVIDER_SPECIFIC_ATTR;
/// The named attributes, which change only while the EP is unconnected (EP-42).
const SPECIFIC: u64 = PROVIDER_SPECIFIC
    | DAT_EP_FIELD_EP_ATTR_NUM_TRANSPORT_ATTR
    | DAT_EP_FIELD_EP_ATTR_TRANSPORT_SPECIFIC_ATTR;
/// The fields that OpenFabrics DAPL refuses to see in a mask. It ignores the SRQ, and bits that name no field.
const REFUSED: u64 = FIXED & !DAT_EP_FIELD_SRQ_HANDLE;
/// The fields that OpenFabrics DAPL takes in any state, and then leaves the connection as it is.
const IGNORED: u64 = SPECIFIC
    | DAT_EP_FIELD_COMM
    | DAT_EP_FIELD_EP_ATTR_MAX_RDMA_READ_IN
    | DAT_EP_FIELD_EP_ATTR_MAX_RDMA_READ_OUT
    | DAT_EP_FIELD_EP_ATTR_SRQ_SOFT_HW
    | DAT_EP_FIELD_EP_ATTR_MAX_RDMA_READ_IOV
    | DAT_EP_FIELD_EP_ATTR_MAX_RDMA_WRITE_IOV;

impl EpChange {
    /// Whether `mask` selects the provider-specific attributes.
    pub fn selects_named(mask: DAT_EP_PARAM_MASK) -> bool {
        mask & PROVIDER_SPECIFIC != 0
    }

    fn apply(&self, mask: DAT_EP_PARAM_MASK, mut to: Self) -> Self {
        macro_rules! copy {
            ($($bit:ident => $part:ident.$field:ident,)*) => {
                $(if mask & $bit != 0 { to.$part.$field = self.$part.$field; })*
            };
        }
        copy! {
            DAT_EP_FIELD_PZ_HANDLE => links.pz,
            DAT_EP_FIELD_RECV_EVD_HANDLE => links.recv_evd,
            DAT_EP_FIELD_REQUEST_EVD_HANDLE => links.request_evd,
            DAT_EP_FIELD_CONNECT_EVD_HANDLE => links.connect_evd,
            DAT_EP_FIELD_EP_ATTR_SERVICE_TYPE => attr.service_type,
            DAT_EP_FIELD_EP_ATTR_MAX_MESSAGE_SIZE => attr.max_message_size,
            DAT_EP_FIELD_EP_ATTR_MAX_RDMA_SIZE => attr.max_rdma_size,
            DAT_EP_FIELD_EP_ATTR_QOS => attr.qos,
            DAT_EP_FIELD_EP_ATTR_RECV_COMPLETION_FLAGS => attr.recv_completion_flags,
            DAT_EP_FIELD_EP_ATTR_REQUEST_COMPLETION_FLAGS => attr.request_completion_flags,
            DAT_EP_FIELD_EP_ATTR_MAX_RECV_DTOS => attr.max_recv_dtos,
            DAT_EP_FIELD_EP_ATTR_MAX_REQUEST_DTOS => attr.max_request_dtos,
            DAT_EP_FIELD_EP_ATTR_MAX_RECV_IOV => attr.max_recv_iov,
            DAT_EP_FIELD_EP_ATTR_MAX_REQUEST_IOV => attr.max_request_iov,
            DAT_EP_FIELD_EP_ATTR_MAX_RDMA_READ_IN => attr.max_rdma_read_in,
            DAT_EP_FIELD_EP_ATTR_MAX_RDMA_READ_OUT => attr.max_rdma_read_out,
            DAT_EP_FIELD_EP_ATTR_SRQ_SOFT_HW => attr.srq_soft_hw,
            DAT_EP_FIELD_EP_ATTR_MAX_RDMA_READ_IOV => attr.max_rdma_read_iov,
            DAT_EP_FIELD_EP_ATTR_MAX_RDMA_WRITE_IOV => attr.max_rdma_write_iov,
            PROVIDER_SPECIFIC => attr.strict_srq_post,
            PROVIDER_SPECIFIC => attr.watermark_counts_queued,
            PROVIDER_SPECIFIC => attr.ext,
        }
        to
    }
}

impl Ep {
    /// Checks the mask of a change against the EP's state. Returns what the change makes of the EP's objects and
    /// attributes, and the fields that it does change.
    pub fn changed(
        &self,
        mask: DAT_EP_PARAM_MASK,
        change: &EpChange,
        adapter: &Capabilities,
        compat: Compat,
    ) -> Result<(EpChange, DAT_EP_PARAM_MASK)> {
        ensure!(
            mask & REFUSED == 0,
            Error::InvalidParameter(2),
            "mask is {mask:#x}, and the fields {REFUSED:#x} never change"
        );
        let mask = compat.known_bits("mask", mask, DAT_EP_FIELD_ALL & !FIXED, 2)?;
        let mut allowed = match self.state {
            EpState::Unconnected => mask,
            EpState::Tentative => mask & !SPECIFIC,
            EpState::Reserved | EpState::Passive => mask & !SPECIFIC & !DAT_EP_FIELD_PZ_HANDLE,
            _ => 0,
        };
        if allowed != mask {
            let (state, fields) = (self.state, mask & !allowed);
            let fault = format_args!(
                "mask has the fields {fields:#x}, which change while the EP is unconnected, and not in {state}"
            );
            ensure!(fields & !IGNORED == 0, state.error(), "{fault}");
            compat.tolerate(state.error(), fault)?;
        }
        // OpenFabrics DAPL does not look at these three, so a value that is too large is an error only in DAT.
        let mut check = |field: u64, name: &str, value: i64, limit: u32| {
            if self.is_rc() && allowed & field != 0 && value > limit.into() {
                allowed &= !field;
                let fault = format_args!("{name} is {value}, and must be from 0 to {limit}");
                return compat.tolerate(Error::InvalidParameter(3), fault);
            }
            Ok(())
        };
        let (attr, most_in, most_out) =
            (&change.attr, adapter.max_rdma_read_per_ep_in, adapter.max_rdma_read_per_ep_out);
        let (size, reads_in, reads_out) =
            (attr.max_rdma_size.into(), attr.max_rdma_read_in.into(), attr.max_rdma_read_out.into());
        check(DAT_EP_FIELD_EP_ATTR_MAX_RDMA_SIZE, "max_rdma_size", size, adapter.max_message_size)?;
        check(DAT_EP_FIELD_EP_ATTR_MAX_RDMA_READ_IN, "max_rdma_read_in", reads_in, most_in)?;
        check(DAT_EP_FIELD_EP_ATTR_MAX_RDMA_READ_OUT, "max_rdma_read_out", reads_out, most_out)?;
        Ok((change.apply(allowed, EpChange { links: self.config.links, attr: self.config.attr }), allowed))
    }

    /// Applies a change that has passed every check.
    pub fn modify(&mut self, config: EpConfig, mask: DAT_EP_PARAM_MASK) {
        self.recvs.change(&config, mask & DAT_EP_FIELD_EP_ATTR_SRQ_SOFT_HW != 0);
        self.config = config;
        self.update_short_cuts();
    }
}
