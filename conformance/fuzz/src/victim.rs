//! An ordinary DAT program, for a peer that the input drives to do its worst to.

use std::collections::{BTreeMap, VecDeque};

use std::ops::Range;
use std::ptr::null_mut;

use rudapl_abi::*;
use rudapl_registry::*;
use socket2::SockAddr;

use crate::adapter::{PATIENCE, SHM, address, ok, private_data};
use crate::arena::{Arena, SECRET};
use crate::input::Input;

const LARGE: usize = 64 << 10;
const SMALL: usize = 256;
const GAP: usize = 64;
const EVERYTHING: u32 = DAT_MEM_PRIV_ALL_FLAG | DAT_IB_MEM_PRIV_REMOTE_ATOMIC;
const LOCAL: u32 = DAT_MEM_PRIV_LOCAL_READ_FLAG | DAT_MEM_PRIV_LOCAL_WRITE_FLAG;
/// The lengths at which a link changes its way.
pub const LENGTHS: &[u32] = &[8, 8, 0, 1, 48, 100, 4096, 4097, 20_000, 60_000];

#[derive(Clone, Default)]
pub struct Region {
    lmr: DAT_HANDLE,
    range: Range<usize>,
    address: u64,
    local_key: u32,
    key: u32,
}

/// Memory as a peer names it.
#[derive(Clone, Copy, Default)]
pub struct Place {
    pub address: u64,
    pub length: u32,
    pub key: u32,
}

pub struct Victim {
    ia: DAT_HANDLE,
    pz: DAT_HANDLE,
    evd: DAT_HANDLE,
    pub port: u16,
    pub ep: DAT_HANDLE,
    arena: Arena,
    /// The peer may do anything here, until the LMR is freed. Then this is what it held.
    open: (Region, Option<Vec<u8>>),
    source: Region,
    sink: Region,
    /// All that the peer knows a key of, whether or not it may use it.
    known: Vec<Region>,
    rmr: DAT_HANDLE,
    /// The length of each transfer that has not completed, by cookie, and the last cookie.
    posted: (BTreeMap<u64, u32>, u64),
    others: VecDeque<DAT_EVENT>,
}

/// No byte that the peer may not read has reached it.
pub fn assert_no_secret(bytes: &[u8]) {
    let found = unsafe { libc::memmem(bytes.as_ptr().cast(), bytes.len(), [SECRET; 6].as_ptr().cast(), 6) };
    assert!(found.is_null(), "the peer has been sent memory that is closed to it");
}

/// The input, less the one byte that would let a peer send itself the secret.
pub fn without_secret(input: &[u8]) -> Vec<u8> {
    input.iter().map(|&byte| if byte == SECRET { 0 } else { byte }).collect()
}

impl Victim {
    /// With `is_notified`, its EP hears of the peer's Writes and Reads and counts them.
    pub fn open(is_notified: bool) -> Self {
        let [mut ia, mut errors, mut pz, mut other_pz, mut evd, mut psp, mut rmr] = [null_mut(); 7];
        let mut port = 0;
        unsafe {
            ok(dat_ia_openv(SHM.as_ptr(), 8, &mut errors, &mut ia, 2, 0, DAT_TRUE));
            ok(dat_pz_create(ia, &mut pz));
            ok(dat_pz_create(ia, &mut other_pz));
            ok(dat_evd_create(ia, 1024, null_mut(), DAT_EVD_DEFAULT_FLAG, &mut evd));
            ok(dat_psp_create_any(ia, &mut port, evd, DAT_PSP_CONSUMER_FLAG, &mut psp));
            ok(dat_rmr_create_for_ep(pz, &mut rmr));
        }
        let (mut arena, mut end) = (Arena::new(3 * LARGE + 5 * SMALL + 9 * GAP), 0);
        let mut register = |length: usize, pz, privileges, is_public: bool, may_change: bool| {
            let range = end + GAP..end + GAP + length;
            end = range.end;
            if is_public {
                arena.fill(range.clone(), 1);
            }
            if is_public || may_change {
                arena.allow_writes(range.clone());
            }
            let for_va = arena.at(range.start).cast();
            let mut region = Region { range, address: for_va as u64, ..Region::default() };
            let Region { lmr, local_key, key, .. } = &mut region;
            let (at, length) = (DAT_REGION_DESCRIPTION { for_va }, length as u64);
            ok(unsafe {
                dat_lmr_create(
                    ia,
                    0,
                    at,
                    length,
                    pz,
                    privileges,
                    0,
                    lmr,
                    local_key,
                    key,
                    null_mut(),
                    null_mut(),
                )
            });
            region
        };
        let open = register(LARGE, pz, EVERYTHING, true, true);
        let source = register(LARGE, pz, DAT_MEM_PRIV_READ_FLAG, true, false);
        let sink = register(LARGE, pz, LOCAL, false, true);
        let write_only = register(SMALL, pz, LOCAL | DAT_MEM_PRIV_REMOTE_WRITE_FLAG, false, true);
        let private = register(SMALL, pz, LOCAL, false, false);
        let foreign = register(SMALL, other_pz, EVERYTHING, false, false);
        let freed = register(SMALL, pz, EVERYTHING, false, false);
        ok(unsafe { dat_lmr_free(freed.lmr) });
        let private = Region { key: private.local_key, ..private };
        let known = vec![open.clone(), source.clone(), write_only, private, foreign, freed];
        let (open, posted, others) = ((open, None), Default::default(), VecDeque::new());
        let mut victim = Self {
            ia,
            pz,
            evd,
            port: port as u16,
            ep: null_mut(),
            arena,
            open,
            source,
            sink,
            known,
            rmr,
            posted,
            others,
        };
        victim.ep = victim.create_ep(is_notified);
        let mut counter: DAT_HANDLE = null_mut();
        ok(unsafe { dat_extension_op(ia, DAT_RUDAPL_COUNTER_CREATE_OP, &raw mut counter) });
        for object in [victim.ep, victim.open.0.lmr].into_iter().filter(|_| is_notified) {
            ok(unsafe { dat_extension_op(counter, DAT_RUDAPL_COUNTER_BIND_OP, object, 3) });
        }
        victim
    }

    fn create_ep(&self, is_notified: bool) -> DAT_HANDLE {
        let mut named = [DAT_RUDAPL_ATTR_TARGET_COMPLETION, DAT_RUDAPL_ATTR_RMA_COUNTERS]
            .map(|name| DAT_NAMED_ATTR { name: name.as_ptr(), value: c"TRUE".as_ptr() });
        let attr = DAT_EP_ATTR {
            max_rdma_read_in: 4,
            max_rdma_read_out: 4,
            ep_provider_specific: named.as_mut_ptr(),
            ep_provider_specific_count: if is_notified { 2 } else { 0 },
            ..Default::default()
        };
        let mut ep = null_mut();
        ok(unsafe { dat_ep_create(self.ia, self.pz, self.evd, self.evd, self.evd, &attr, &mut ep) });
        ep
    }

    pub fn connect(&self, ep: DAT_HANDLE, port: u16) {
        let to = SockAddr::from(address(0));
        let to = to.as_ptr().cast_mut().cast();
        ok(unsafe { dat_ep_connect(ep, to, port.into(), DAT_TIMEOUT_INFINITE, 0, null_mut(), 0, 0) });
    }

    pub fn accept(&self, cr: DAT_HANDLE, ep: DAT_HANDLE) {
        ok(unsafe { dat_cr_accept(cr, ep, 0, null_mut()) });
    }

    /// Takes the events that are there, after a wait of at most `timeout` for the first.
    pub fn poll(&mut self, mut timeout: DAT_TIMEOUT) -> bool {
        let (mut event, mut any) = (DAT_EVENT::default(), false);
        while unsafe { dat_evd_wait(self.evd, std::mem::take(&mut timeout), 1, &mut event, &mut 0) }
            == DAT_SUCCESS
        {
            any = true;
            let (cookie, length) =
                match (event.event_number, unsafe { event.event_data.dto_completion_event_data }) {
                    (DAT_DTO_COMPLETION_EVENT, dto) => (dto.user_cookie, dto.transfered_length),
                    (DAT_RUDAPL_TARGET_EVENT, dto) => {
                        self.check_target(&event);
                        (dto.user_cookie, dto.transfered_length)
                    }
                    // A Write with immediate data reports its own length.
                    (DAT_IB_DTO_EVENT | DAT_RMR_BIND_COMPLETION_EVENT, dto) => (dto.user_cookie, 0),
                    _ => {
                        self.others.push_back(event);
                        continue;
                    }
                };
            let room = self.posted.0.remove(&unsafe { cookie.as_64 }).expect("it has completed before");
            assert!(length <= room, "{length} bytes in a buffer of {room}");
        }
        any
    }

    /// A program will use the range that it is told of.
    fn check_target(&self, event: &DAT_EVENT) {
        let told = unsafe { *event.event_extension_data.as_ptr().cast::<DAT_RUDAPL_EVENT_DATA>() };
        let is_write = unsafe { event.event_data.dto_completion_event_data.operation } == DAT_DTO_RDMA_WRITE;
        let holds = |region: &Region| {
            let offset = told.target_address.checked_sub(region.address);
            offset.is_some_and(|offset| offset + u64::from(told.target_length) <= region.range.len() as u64)
        };
        let [open, read_only, write_only, ..] = &self.known[..] else { unreachable!() };
        assert!(
            told.target_length == 0 || holds(open) || holds(if is_write { write_only } else { read_only })
        );
    }

    /// The next event that is not a completion.
    pub fn next(&mut self) -> DAT_EVENT {
        loop {
            match self.others.pop_front() {
                Some(event) => return event,
                None => assert!(self.poll(PATIENCE.as_micros() as DAT_TIMEOUT), "no event has come"),
            }
        }
    }

    /// The next event is a request: its handle and private data, and whether it is a lookup of a UD endpoint.
    pub fn request(&mut self) -> (DAT_HANDLE, Vec<u8>, bool) {
        let (event, mut param) = (self.next(), DAT_CR_PARAM::default());
        let is_lookup = event.event_number == DAT_IB_UD_CONNECTION_REQUEST_EVENT;
        assert!(is_lookup || event.event_number == DAT_CONNECTION_REQUEST_EVENT);
        let cr = unsafe { event.event_data.cr_arrival_event_data.cr_handle };
        ok(unsafe { dat_cr_query(cr, DAT_CR_FIELD_ALL, &mut param) });
        (cr, private_data(param.private_data, param.private_data_size), is_lookup)
    }

    /// The next event is one of these. Returns its private data.
    #[track_caller]
    pub fn expect(&mut self, numbers: &[DAT_EVENT_NUMBER]) -> Vec<u8> {
        let event = self.next();
        assert!(numbers.contains(&event.event_number), "{}", names::event(event.event_number));
        let data = unsafe { event.event_data.connect_event_data };
        private_data(data.private_data, data.private_data_size)
    }

    /// Two more EPs of the same IA, connected to each other.
    pub fn bystanders(&mut self) -> [DAT_HANDLE; 2] {
        let eps = [self.create_ep(false), self.create_ep(false)];
        self.connect(eps[0], self.port);
        let (cr, ..) = self.request();
        self.accept(cr, eps[1]);
        eps.map(|ep| {
            self.expect(&[DAT_CONNECTION_EVENT_ESTABLISHED]);
            ep
        })
    }

    /// Mostly inside memory that the peer knows of, and often at its edge.
    pub fn place(&self, input: &mut Input<'_>, length: u32) -> Place {
        let index = if input.byte() < 192 { 0 } else { input.below(self.known.len()) };
        let region = &self.known[index];
        let last = (region.range.len() as u32).wrapping_sub(length);
        let offset = if input.rarely() {
            input.mostly(&[last.wrapping_add(8), !7, 3])
        } else {
            input.pick(&[0, 8, last])
        };
        let address = region.address.wrapping_add_signed((offset as i32).into());
        Place { address, length, key: input.mostly(&[region.key]) }
    }

    /// The key of the victim's window, if it has bound one.
    pub fn window_key(&self) -> u32 {
        self.known.last().unwrap().key
    }

    fn post(
        &mut self,
        region: &Region,
        length: u32,
        post: impl FnOnce(*mut DAT_LMR_TRIPLET, DAT_CONTEXT) -> DAT_RETURN,
    ) {
        // In two parts, of which the second ends where the region does.
        let part = |offset, segment_length| DAT_LMR_TRIPLET {
            virtual_address: region.address + offset,
            segment_length,
            lmr_context: region.local_key,
        };
        let first = if length > 8 && length % 2 == 1 { 0 } else { length.min(8) };
        let mut iov =
            [part(0, first), part((region.range.len() as u32 - (length - first)).into(), length - first)];
        self.posted.1 += 1;
        let status = post(iov.as_mut_ptr(), DAT_CONTEXT { as_64: self.posted.1 });
        assert_ne!(DAT_GET_TYPE(status), DAT_INTERNAL_ERROR);
        if status == DAT_SUCCESS {
            self.posted.0.insert(self.posted.1, length);
        }
    }

    pub fn recv(&mut self, ep: DAT_HANDLE, length: u32) {
        self.post(&self.sink.clone(), length, |iov, cookie| unsafe {
            dat_ep_post_recv(ep, 2, iov, cookie, 0)
        });
    }

    pub fn send(&mut self, ep: DAT_HANDLE, length: u32) {
        self.post(&self.source.clone(), length, |iov, cookie| unsafe {
            dat_ep_post_send(ep, 2, iov, cookie, 0)
        });
    }

    /// Does one thing that a program may do on its connection. `theirs` is the peer's memory.
    pub fn act(&mut self, input: &mut Input<'_>, theirs: Place) {
        let (ep, length, source, sink) =
            (self.ep, input.pick(LENGTHS), self.source.clone(), self.sink.clone());
        let far = &DAT_RMR_TRIPLET {
            virtual_address: theirs.address,
            segment_length: length,
            rmr_context: theirs.key,
        };
        let flags = input.pick(&[0, 0, 0, DAT_COMPLETION_BARRIER_FENCE_FLAG]);
        match input.byte() {
            ..80 => self.recv(ep, length),
            80..120 => self.send(ep, length),
            120..150 => self.post(&source, length, |iov, cookie| unsafe {
                dat_ep_post_rdma_write(ep, 2, iov, cookie, far, flags)
            }),
            150..190 => self.post(&sink, length, |iov, cookie| unsafe {
                dat_ep_post_rdma_read(ep, 2, iov, cookie, far, flags)
            }),
            190..198 => self.post(&source, length, |iov, cookie| unsafe {
                dat_extension_op(
                    ep,
                    DAT_RUDAPL_WRITE_NOTIFY_OP,
                    2,
                    iov,
                    cookie.as_64,
                    far,
                    2,
                    c"hi".as_ptr(),
                    flags,
                )
            }),
            198..205 => self.post(&source, length, |iov, cookie| unsafe {
                dat_extension_op(ep, DAT_IB_RDMA_WRITE_IMMED_OP as _, 2, iov, cookie.as_64, far, 7, flags)
            }),
            205..225 => self.post(&sink, 8, |iov, cookie| unsafe {
                dat_extension_op(ep, DAT_IB_FETCH_AND_ADD_OP as _, 1_u64, iov, cookie.as_64, far, flags)
            }),
            225..245 => {
                let (rmr, open, mut key) = (self.rmr, self.open.0.clone(), 0);
                self.post(&open, 8, |iov, cookie| unsafe {
                    dat_rmr_bind(rmr, open.lmr, iov, DAT_MEM_PRIV_ALL_FLAG, 0, ep, cookie, flags, &mut key)
                });
                self.known.push(Region { key, range: open.range.start..open.range.start + 8, ..open });
            }
            245..251 if unsafe { dat_lmr_free(self.open.0.lmr) } == DAT_SUCCESS => {
                self.open.1 = Some(self.arena.copy(self.open.0.range.clone()));
            }
            _ => ok(unsafe { dat_ep_disconnect(ep, input.flag().into()) }),
        }
    }

    /// The peer has gone: the connection ends, once, and with all its work complete.
    pub fn outlive(&mut self) {
        self.expect(&[DAT_CONNECTION_EVENT_BROKEN, DAT_CONNECTION_EVENT_DISCONNECTED]);
        self.poll(0);
        assert!(self.posted.0.is_empty(), "{:?} never complete", self.posted.0);
    }

    /// The other connection still carries a message.
    pub fn carry_on(&mut self, [from, to]: [DAT_HANDLE; 2]) {
        self.arena.fill(self.sink.range.clone(), 0);
        self.recv(to, 8);
        self.send(from, 8);
        while !self.posted.0.is_empty() {
            assert!(self.poll(PATIENCE.as_micros() as DAT_TIMEOUT), "the other connection has stalled");
        }
        assert_eq!(self.arena.copy(self.sink.range.start..self.sink.range.start + 8), [1; 8]);
    }

    pub fn close(mut self) {
        self.poll(0);
        assert!(self.others.is_empty(), "one event too many: {}", names::event(self.others[0].event_number));
        ok(unsafe { dat_ia_close(self.ia, DAT_CLOSE_ABRUPT_FLAG) });
        let (open, left) = self.open;
        assert!(left.is_none_or(|left| left == self.arena.copy(open.range)), "a write after dat_lmr_free");
        assert!(self.arena.copy(self.source.range) == [1; LARGE], "a write to read-only memory");
        self.arena.assert_no_stray_write();
    }
}
