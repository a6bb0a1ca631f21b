//! Counters of remote Writes and Reads.

use super::*;
use crate::args::VaList;

pub fn create<T: Adapter>(owner: Raw, rest: &mut VaList) -> Result<()> {
    super::create::<T>(owner, rest.output(), 2, Device::counter_create)
}

pub fn bind<T: Adapter>(counter: Raw, rest: &mut VaList) -> Result<()> {
    let (object, flags) = (rest.handle(), rest.int());
    counter
        .device::<T, _>(Kind::Counter, |device, counter| device.counter_bind(counter, object.handle(), flags))
}

fn report(reading: Reading, rest: &mut VaList) {
    rest.output().set(reading.value);
    rest.output().set(reading.errors);
}

pub fn read<T: Adapter>(counter: Raw, rest: &mut VaList) -> Result<()> {
    report(counter.device::<T, _>(Kind::Counter, Device::counter_read)?, rest);
    Ok(())
}

pub fn wait<T: Adapter>(counter: Raw, rest: &mut VaList) -> Result<()> {
    let (threshold, timeout) = (rest.long(), rest.int());
    let (shell, handle) = counter.shell::<T>(Kind::Counter)?;
    let (ia, wait, ready) = counter.device::<T, _>(Kind::Counter, |device, counter| {
        let wait = device.counter_wait_begin(counter, threshold)?;
        Ok((device.ia(), wait, device.counter_wait_end(counter, wait, None)))
    })?;
    let check = |device: &mut Device<T>, stop| device.counter_wait_end(handle, wait, stop);
    let waited = ready.or_else(|| crate::wait::wait(shell, ia, handle, timeout, check));
    let (result, reading) = waited.unwrap_or((Err(Error::Abort), Reading::default()));
    report(reading, rest);
    result
}
