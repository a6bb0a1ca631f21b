//! Core's events as `DAT_EVENT`s.

use rudapl_abi::{
    DAT_ASYNCH_ERROR_EVENT_DATA, DAT_CONNECTION_EVENT_DATA, DAT_CONNECTION_REQUEST_EVENT, DAT_CONTEXT,
    DAT_CR_ARRIVAL_EVENT_DATA, DAT_DTO_COMPLETION_EVENT, DAT_DTO_COMPLETION_EVENT_DATA,
    DAT_DTO_COMPLETION_STATUS, DAT_DTO_EXTENSION_BASE, DAT_DTO_SUCCESS, DAT_DTOS, DAT_EP_HANDLE,
    DAT_EVD_HANDLE, DAT_EVENT, DAT_EVENT_DATA, DAT_FALSE, DAT_RMR_BIND_COMPLETION_EVENT,
    DAT_RMR_BIND_COMPLETION_EVENT_DATA, DAT_SERVICE_TYPE_RC, DAT_SOFTWARE_EVENT, DAT_SOFTWARE_EVENT_DATA,
    DAT_SP_HANDLE,
};
use rudapl_core::{CSlice, Completion, Event, Fault, Handle, Kind, Operation};

use super::{count, pointer};
use crate::ffi::args::Output;
use crate::ffi::calls::ext::{write_ext_event, write_ib_completion, write_lookup_request};
use crate::runtime::handles::{Slot, kind_of, to_c};

pub fn dto_status(fault: Option<Fault>) -> DAT_DTO_COMPLETION_STATUS {
    fault.map_or(DAT_DTO_SUCCESS, |fault| fault as u32)
}

#[inline(always)]
pub fn completion_data(ep_handle: DAT_EP_HANDLE, completion: Completion) -> DAT_EVENT_DATA {
    let Completion { cookie, length, value, operation, fault, .. } = completion;
    let dto_completion_event_data = DAT_DTO_COMPLETION_EVENT_DATA {
        ep_handle,
        user_cookie: DAT_CONTEXT { as_64: cookie },
        status: dto_status(fault),
        transfered_length: length,
        operation: operation as DAT_DTOS,
        rmr_context: if operation == Operation::RecvInvalidate { value } else { 0 },
    };
    DAT_EVENT_DATA { dto_completion_event_data }
}

#[inline(always)]
pub fn write_completion(place: &Output<DAT_EVENT>, evd: DAT_EVD_HANDLE, completion: Completion) {
    if (completion.operation as DAT_DTOS) < DAT_DTO_EXTENSION_BASE {
        // One of DAT's own completions always has an EP.
        let data = completion_data(Slot::of(completion.ep).to_c(), completion);
        place.set_event(DAT_DTO_COMPLETION_EVENT, evd, data, None);
    } else {
        write_ib_completion(place, evd, completion);
    }
}

pub fn connection_data(ep: Handle, data: CSlice) -> DAT_CONNECTION_EVENT_DATA {
    DAT_CONNECTION_EVENT_DATA {
        ep_handle: to_c(ep),
        private_data_size: count(data.length),
        private_data: pointer(data.address),
    }
}

#[inline(never)]
pub fn write_event(place: &Output<DAT_EVENT>, evd: DAT_EVD_HANDLE, event: Event) {
    let mut data = DAT_EVENT_DATA::default();
    let number = match event {
        Event::Dto(completion) => return write_completion(place, evd, completion),
        Event::Ext(event) => return write_ext_event(place, evd, event),
        Event::Bind { rmr, cookie, fault } => {
            let (rmr_handle, user_cookie, status) =
                (to_c(rmr), DAT_CONTEXT { as_64: cookie }, dto_status(fault));
            data.rmr_completion_event_data =
                DAT_RMR_BIND_COMPLETION_EVENT_DATA { rmr_handle, user_cookie, status };
            DAT_RMR_BIND_COMPLETION_EVENT
        }
        Event::Request { sp, cr, qualifier, local_address, service_type } => {
            data.cr_arrival_event_data = DAT_CR_ARRIVAL_EVENT_DATA {
                sp_handle: DAT_SP_HANDLE { psp_handle: to_c(sp) },
                local_ia_address_ptr: pointer(local_address),
                conn_qual: qualifier,
                cr_handle: to_c(cr),
                truncate_flag: DAT_FALSE,
            };
            if service_type != DAT_SERVICE_TYPE_RC {
                return write_lookup_request(place, evd, data);
            }
            DAT_CONNECTION_REQUEST_EVENT
        }
        Event::Connection { number, ep, data: bytes } => {
            data.connect_event_data = connection_data(ep, bytes);
            number
        }
        Event::Async { number, object, reason } => {
            let line = Slot::of(object).conf_line().filter(|_| kind_of(object) == Kind::Ia as u32);
            // This may run under the device's lock. A registry only looks the handle up.
            let dat_handle = line.map_or(to_c(object), |line| line.public_handle(to_c(object)));
            data.asynch_error_event_data = DAT_ASYNCH_ERROR_EVENT_DATA { dat_handle, reason: count(reason) };
            number
        }
        Event::Software(address) => {
            data.software_event_data = DAT_SOFTWARE_EVENT_DATA { pointer: pointer(address) };
            DAT_SOFTWARE_EVENT
        }
    };
    place.set_event(number, evd, data, None);
}
