//! The extensions' events as `DAT_EVENT`s.

use std::net::SocketAddr;

use rudapl_abi::{
    DAT_CONTEXT, DAT_EVD_HANDLE, DAT_EVENT, DAT_EVENT_DATA, DAT_IB_ADDR_HANDLE, DAT_IB_CMP_AND_SWAP,
    DAT_IB_DTO_EVENT, DAT_IB_EXTENSION_EVENT_DATA, DAT_IB_FETCH_AND_ADD, DAT_IB_IMMED_DATA, DAT_IB_OP_ERR,
    DAT_IB_RDMA_WRITE_IMMED, DAT_IB_RDMA_WRITE_IMMED_DATA, DAT_IB_RECV_IMMED_DATA, DAT_IB_UD_CONNECT_REQUEST,
    DAT_IB_UD_CONNECTION_REQUEST_EVENT, DAT_IB_UD_RECV, DAT_IB_UD_SEND, DAT_OP_SUCCESS,
    DAT_RUDAPL_EVENT_DATA, DAT_RUDAPL_MESSAGE_EVENT, DAT_RUDAPL_RELEASE_EVENT, DAT_RUDAPL_TARGET_EVENT,
    DAT_SOCK_ADDR6, IbEventSubject, IbEventValue,
};
use rudapl_core::{Completion, Destination, ExtEvent, LookupEvent, Operation};

use crate::ffi::args::Output;
use crate::ffi::calls::event::{completion_data, connection_data, dto_status};
use crate::ffi::calls::pointer;
use crate::runtime::handles::to_c;

/// The completion of a transfer that only the IB extensions have.
#[inline(always)]
pub fn write_ib_completion(place: &Output<DAT_EVENT>, evd: DAT_EVD_HANDLE, completion: Completion) {
    let (Completion { value, operation, fault, .. }, data) =
        (completion, completion_data(to_c(completion.ep), completion));
    let type_ = match operation {
        Operation::WriteImmediate => DAT_IB_RDMA_WRITE_IMMED,
        Operation::RecvWriteImmediate => DAT_IB_RDMA_WRITE_IMMED_DATA,
        Operation::RecvSendImmediate => DAT_IB_RECV_IMMED_DATA,
        Operation::FetchAdd => DAT_IB_FETCH_AND_ADD,
        Operation::CompareSwap => DAT_IB_CMP_AND_SWAP,
        Operation::SendDatagram => DAT_IB_UD_SEND,
        _ => DAT_IB_UD_RECV,
    };
    let val = IbEventValue { immed: DAT_IB_IMMED_DATA { data: value } };
    let extension =
        DAT_IB_EXTENSION_EVENT_DATA { type_, status: dto_status(fault), val, ..Default::default() };
    place.set_event(DAT_IB_DTO_EVENT, evd, data, Some(extension));
}

pub fn write_ext_event(place: &Output<DAT_EVENT>, evd: DAT_EVD_HANDLE, event: ExtEvent) {
    let mut more = DAT_RUDAPL_EVENT_DATA::default();
    // Each of our own is a DTO completion with more to say.
    let (number, completion) = match event {
        ExtEvent::Lookup(lookup) => return write_lookup(place, evd, &lookup),
        ExtEvent::Message { completion, address, notice: Some(notice), .. } => {
            (more.address, more.target_address) = (address, notice.address);
            (more.target_length, more.target_context) = (notice.length, notice.key);
            let operation = if notice.is_read { Operation::Read } else { Operation::Write };
            (DAT_RUDAPL_TARGET_EVENT, Completion { operation, ..completion })
        }
        ExtEvent::Message { completion, address, .. } => {
            more.address = address;
            more.immediate =
                if completion.operation == Operation::RecvInvalidate { 0 } else { completion.value };
            (DAT_RUDAPL_MESSAGE_EVENT, completion)
        }
        ExtEvent::Release { completion, address, messages, .. } => {
            (more.address, more.messages) = (address, messages);
            (DAT_RUDAPL_RELEASE_EVENT, completion)
        }
    };
    place.set_event(number, evd, completion_data(to_c(completion.ep), completion), None);
    place.set_rudapl_data(more);
}

/// A connection request of a datagram EP's.
pub fn write_lookup_request(place: &Output<DAT_EVENT>, evd: DAT_EVD_HANDLE, data: DAT_EVENT_DATA) {
    let extension = DAT_IB_EXTENSION_EVENT_DATA { type_: DAT_IB_UD_CONNECT_REQUEST, ..Default::default() };
    place.set_event(DAT_IB_UD_CONNECTION_REQUEST_EVENT, evd, data, Some(extension));
}

fn write_lookup(place: &Output<DAT_EVENT>, evd: DAT_EVD_HANDLE, lookup: &LookupEvent) {
    let Destination { route, qpn } = lookup.destination.unwrap_or(Destination { route: 0, qpn: 0 });
    let remote_ah = DAT_IB_ADDR_HANDLE { ah: pointer(route as usize), qpn, ia_addr: address(lookup.address) };
    let extension = DAT_IB_EXTENSION_EVENT_DATA {
        type_: lookup.kind,
        status: if lookup.destination.is_some() { DAT_OP_SUCCESS } else { DAT_IB_OP_ERR },
        anonymous: IbEventSubject { remote_ah },
        context: DAT_CONTEXT { as_64: lookup.context },
        ..Default::default()
    };
    let mut data = DAT_EVENT_DATA::default();
    data.connect_event_data = connection_data(lookup.ep, lookup.data);
    place.set_event(lookup.number, evd, data, Some(extension));
}

/// A `sockaddr_in6`, or a `sockaddr_in` in its place.
fn address(address: SocketAddr) -> DAT_SOCK_ADDR6 {
    let (family, sin6_flowinfo, s6_addr, sin6_scope_id) = match address {
        SocketAddr::V4(v4) => (libc::AF_INET, u32::from_ne_bytes(v4.ip().octets()), [0; 16], 0),
        SocketAddr::V6(v6) => (libc::AF_INET6, 0, v6.ip().octets(), v6.scope_id()),
    };
    let (sin6_port, sin6_addr) = (address.port().to_be(), libc::in6_addr { s6_addr });
    DAT_SOCK_ADDR6 { sin6_family: family as _, sin6_port, sin6_flowinfo, sin6_addr, sin6_scope_id }
}
