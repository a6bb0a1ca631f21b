//! CNOs.

use std::os::fd::AsRawFd;

use rudapl_abi::{
    DAT_CNO_FIELD_ALL, DAT_CNO_FIELD_PROXY, DAT_CNO_HANDLE, DAT_CNO_PARAM, DAT_EVD_HANDLE, DAT_FD,
    DAT_HANDLE_NULL, DAT_OS_WAIT_PROXY_AGENT, DAT_PROXY_TYPE_AGENT, DAT_PROXY_TYPE_FD, DAT_PROXY_TYPE_NONE,
    DAT_RESOURCE_DEVICE, DAT_TIMEOUT,
};
use rudapl_core::{Agent, Cno, Device, Error, Handle, Kind, Proxy, Result, Signal};
use rustix::event::{EventfdFlags, eventfd};

use super::{answer, create};
use crate::ffi::args::{Out, Output};
use crate::ffi::raw::Raw;
use crate::os::fork::Fd;
use crate::runtime::device::agent_to_c;
use crate::runtime::handles::to_c;
use crate::runtime::wait::{Awaited, Wait};
use crate::{Adapter, explain};

struct EventFd(Fd);

impl Signal for EventFd {
    fn set(&self, readable: bool) {
        // Each fails only if the descriptor is as wanted already, because the consumer has read or written it.
        let _ = match readable {
            true => rustix::io::write(&self.0, &1_u64.to_ne_bytes()),
            false => rustix::io::read(&self.0, &mut [0; 8]),
        };
    }

    fn descriptor(&self) -> DAT_FD {
        self.0.as_raw_fd()
    }
}

fn agent(agent: DAT_OS_WAIT_PROXY_AGENT) -> Option<Agent> {
    let function = (agent.proxy_agent_func? as *const ()).expose_provenance();
    Some(Agent { function, data: agent.instance_data.expose_provenance() })
}

pub fn dat_cno_create<T: Adapter>(
    ia: Raw,
    proxy: DAT_OS_WAIT_PROXY_AGENT,
    cno: Out<DAT_CNO_HANDLE>,
) -> Result<()> {
    create::<T>((ia, Kind::Ia), Handle::NULL, cno, (3, "cno"), |device| cno_with_agent(device, proxy))
}

pub fn cno_with_agent<T: Adapter>(device: &mut Device<T>, proxy: DAT_OS_WAIT_PROXY_AGENT) -> Result<Handle> {
    device.cno_create(agent(proxy).map_or(Proxy::None, Proxy::Agent))
}

pub fn dat_cno_fd_create<T: Adapter>(ia: Raw, fd: Out<DAT_FD>, cno: Out<DAT_CNO_HANDLE>) -> Result<()> {
    create::<T>((ia, Kind::Ia), Handle::NULL, cno, (3, "cno"), |device| cno_with_descriptor(device, fd))
}

pub fn cno_with_descriptor<T: Adapter>(device: &mut Device<T>, fd: Out<DAT_FD>) -> Result<Handle> {
    let place = fd.required((2, "fd"))?;
    let signal = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).map_err(|error| {
        Error::InsufficientResources(DAT_RESOURCE_DEVICE)
            .because(format_args!("cannot make the descriptor: {}", explain(&error.into())))
    })?;
    place.set(signal.as_raw_fd());
    device.cno_create(Proxy::Signal(Box::new(EventFd(Fd::new(signal)))))
}

pub fn dat_cno_free<T: Adapter>(cno: Raw) -> Result<()> {
    cno.device::<T, _>(Kind::Cno, Device::cno_free)
}

pub fn dat_cno_modify_agent<T: Adapter>(cno: Raw, proxy: DAT_OS_WAIT_PROXY_AGENT) -> Result<()> {
    cno.device::<T, _>(Kind::Cno, |device, cno| device.cno(cno)?.set_agent(agent(proxy)))
}

pub fn dat_cno_query<T: Adapter>(cno: Raw, mask: u32, out: Out<DAT_CNO_PARAM>) -> Result<()> {
    let mut param = DAT_CNO_PARAM { ia_handle: cno.public_ia::<T>(), ..Default::default() };
    cno.device::<T, _>(Kind::Cno, |device, cno| {
        match device.cno(cno)?.proxy() {
            Proxy::None => param.proxy_type = DAT_PROXY_TYPE_NONE,
            &Proxy::Agent(agent) => {
                (param.proxy_type, param.proxy.agent) = (DAT_PROXY_TYPE_AGENT, agent_to_c(agent))
            }
            Proxy::Signal(signal) => {
                (param.proxy_type, param.proxy.fd) = (DAT_PROXY_TYPE_FD, signal.descriptor())
            }
        }
        Ok(())
    })?;
    answer::<T, _, _>(cno, mask, DAT_CNO_FIELD_ALL | DAT_CNO_FIELD_PROXY, out, param)
}

pub fn dat_cno_trigger<T: Adapter>(cno: Raw, evd: Out<DAT_EVD_HANDLE>) -> Result<()> {
    cno.device::<T, _>(Kind::Cno, |device, cno| {
        evd.required((2, "evd"))?.set(to_c(device.cno(cno)?.take_trigger().unwrap_or_default()));
        Ok(())
    })
}

pub fn dat_cno_wait<T: Adapter>(
    cno: Raw,
    timeout: DAT_TIMEOUT,
    evd: Out<DAT_EVD_HANDLE>,
) -> Result<Wait<T, impl Awaited<T>>> {
    Ok(Wait::new(cno.find::<T>(Kind::Cno)?, timeout, Trigger { evd: evd.required((3, "evd"))?, ticket: 0 }))
}

struct Trigger {
    evd: Output<DAT_EVD_HANDLE>,
    ticket: u64,
}

impl<T: Adapter> Awaited<T> for Trigger {
    const KIND: Kind = Kind::Cno;

    fn begin(&mut self, device: &mut Device<T>, cno: Handle) -> Result<()> {
        device.cno(cno).map(|cno| self.ticket = cno.begin_wait())
    }

    fn end(&self, device: &mut Device<T>, cno: Handle, stop: Option<Error>) -> Option<Result<()>> {
        let result = device.cno(cno).map_or(Some(Ok(Handle::NULL)), |cno| cno.end_wait(self.ticket, stop))?;
        self.evd.set(to_c(result.unwrap_or_default()));
        Some(result.map(drop))
    }

    fn abandon(&self, device: &mut Device<T>, cno: Handle) {
        device.cno(cno).into_iter().for_each(Cno::abandon_wait);
    }

    fn closed(&self) -> Result<()> {
        self.evd.set(DAT_HANDLE_NULL);
        Ok(())
    }
}
