//! Posting.

use rudapl_abi::*;
use rudapl_registry::*;

use super::Step;
use super::endpoints::destination;
use super::objects::privileges;
use super::world::*;

/// Posts to a queue of that kind. The body has the queue, and a [`Dto`] to take the common arguments from.
macro_rules! post {
    ($kind:ident, $is_recv:literal, |$w:ident, $queue:ident, $dto:ident| $name:ident($($argument:expr),*)) => {
        |$w| {
            let ($queue, $dto) = ($w.handle($kind), Dto::new($w));
            if call!($w, $name($queue, $($argument),*)) {
                $dto.note($w, $queue, $is_recv);
            }
        }
    };
}

const RECV: Step = post!(EP, true, |w, ep, d| dat_ep_post_recv(d.count, d.iov(), d.cookie, d.flags & !0x0b));
const SEND: Step = post!(EP, false, |w, ep, d| dat_ep_post_send(d.count, d.iov(), d.cookie, d.flags));

pub const STEPS: &[Step] = &[
    RECV,
    RECV,
    SEND,
    SEND,
    post!(SRQ, true, |w, srq, d| dat_srq_post_recv(d.count, d.iov(), d.cookie)),
    post!(EP, false, |w, ep, d| dat_ep_post_send_with_invalidate(
        d.count,
        d.iov(),
        d.cookie,
        d.flags,
        w.input.mostly(&[1, 0]),
        d.remote.rmr_context
    )),
    post!(EP, false, |w, ep, d| dat_ep_post_rdma_write(d.count, d.iov(), d.cookie, d.remote(w), d.flags)),
    post!(EP, false, |w, ep, d| dat_ep_post_rdma_read(d.count, d.iov(), d.cookie, d.remote(w), d.flags)),
    post!(EP, false, |w, ep, d| dat_extension_op(
        DAT_IB_RDMA_WRITE_IMMED_OP as _,
        d.count,
        d.iov(),
        d.cookie.as_64,
        d.remote(w),
        7,
        d.flags
    )),
    post!(EP, false, |w, ep, d| dat_extension_op(
        DAT_IB_FETCH_AND_ADD_OP as _,
        1_u64,
        d.iov(),
        d.cookie.as_64,
        d.remote(w),
        d.flags
    )),
    post!(EP, false, |w, ep, d| dat_extension_op(
        DAT_IB_CMP_AND_SWAP_OP as _,
        u64::MAX / 255,
        2_u64,
        d.iov(),
        d.cookie.as_64,
        d.remote(w),
        d.flags
    )),
    post!(EP, false, |w, ep, d| dat_extension_op(
        DAT_IB_UD_SEND_OP as _,
        d.count,
        d.iov(),
        &destination(w).0,
        d.cookie.as_64,
        d.flags
    )),
    post!(EP, false, |w, ep, d| dat_extension_op(
        w.input.pick(&[DAT_RUDAPL_WRITE_NOTIFY_OP, DAT_RUDAPL_READ_NOTIFY_OP]),
        d.count,
        d.iov(),
        d.cookie.as_64,
        d.remote(w),
        w.input.pick(&[8, 0, 64, 65, -1]),
        w.pointer(&mut [3_u8; 65]),
        d.flags
    )),
    read_to_rmr,
    bind,
    sync,
];

/// The arguments that posts have in common.
struct Dto {
    count: DAT_COUNT,
    /// At least one, and at least `count`; none for a null pointer.
    segments: Vec<DAT_LMR_TRIPLET>,
    remote: DAT_RMR_TRIPLET,
    cookie: DAT_CONTEXT,
    flags: DAT_COMPLETION_FLAGS,
}

/// Mostly inside a recent region, and often at its edge.
pub fn part(w: &mut World<'_>, is_remote: bool, length: Option<u32>) -> Region {
    let regions = if is_remote { &w.remotes } else { &w.lmrs };
    let recent = w.input.pick(&[0, 0, 0, 1, 1, 2, 3, 5]);
    let region = regions.iter().rev().cycle().nth(recent).copied().unwrap_or_default();
    let length = length
        .filter(|_| !w.input.rarely())
        .unwrap_or_else(|| w.input.mostly(&[8, 8, 64, 1, 0, 4096, 4097, 20_000, 60_000, region.length]));
    let last = region.length.wrapping_sub(length);
    let offset = w.input.mostly(&[0, 0, 0, 8, 3, last, last, last.wrapping_add(1)]) as i32;
    let key = w.input.mostly(&[region.key]);
    Region { address: region.address.wrapping_add_signed(offset.into()), length, key, ..region }
}

pub fn local(Region { address, length, key, .. }: Region) -> DAT_LMR_TRIPLET {
    DAT_LMR_TRIPLET { virtual_address: address, segment_length: length, lmr_context: key }
}

fn remote(Region { address, length, key, .. }: Region) -> DAT_RMR_TRIPLET {
    DAT_RMR_TRIPLET { virtual_address: address, segment_length: length, rmr_context: key }
}

impl Dto {
    fn new(w: &mut World<'_>) -> Self {
        let count =
            if w.input.rarely() { w.input.pick(&[5, 64, 65, -1]) } else { w.input.pick(&[1, 1, 1, 2, 4, 0]) };
        let distinct: Vec<_> = (0..count.clamp(1, 4)).map(|_| local(part(w, false, None))).collect();
        let mut segments: Vec<_> = distinct.into_iter().cycle().take(count.max(1) as usize).collect();
        let length = segments.iter().fold(0, |sum, segment| segment.segment_length.saturating_add(sum));
        if w.input.byte() == 255 {
            segments.clear();
        }
        w.cookie += 1;
        let flags = w.input.mostly(&[0, 0, 0, 0, 0, 0, 0x01, 0x02, 0x04, 0x08, 0x20]);
        let remote = remote(part(w, true, Some(length)));
        Self { count, segments, remote, cookie: DAT_CONTEXT { as_64: w.cookie }, flags }
    }

    fn iov(&self) -> *mut DAT_LMR_TRIPLET {
        if self.segments.is_empty() { std::ptr::null_mut() } else { self.segments.as_ptr().cast_mut() }
    }

    fn remote(&self, w: &mut World<'_>) -> *const DAT_RMR_TRIPLET {
        if w.input.byte() == 255 { std::ptr::null() } else { &self.remote }
    }

    fn note(&self, w: &mut World<'_>, queue: DAT_HANDLE, is_recv: bool) {
        let length = self.segments.iter().map(|segment| u64::from(segment.segment_length)).sum();
        let is_owed = is_recv || self.flags & DAT_COMPLETION_SUPPRESS_FLAG == 0;
        w.posted.insert(w.cookie, Posted { queue, is_recv, length, is_owed, packed: None });
    }
}

fn read_to_rmr(w: &mut World<'_>) {
    let (ep, mut dto) = (w.handle(EP), Dto::new(w));
    let sink = part(w, true, Some(dto.remote.segment_length));
    dto.segments = vec![local(sink)];
    if call!(
        w,
        dat_ep_post_rdma_read_to_rmr(ep, w.pointer(&mut remote(sink)), dto.cookie, dto.remote(w), dto.flags)
    ) {
        dto.note(w, ep, false);
    }
}

fn bind(w: &mut World<'_>) {
    let (rmr, ep, dto, window) = (w.handle(RMR), w.handle(EP), Dto::new(w), part(w, false, None));
    // An empty window unbinds, and its LMR is not looked at.
    let lmr = if window.length > 0 && w.input.flag() { w.handle(LMR) } else { window.handle };
    let (segment, va, mut key) = (&mut local(window), w.input.mostly(&[0, DAT_VA_TYPE_ZB]), 0);
    if call!(
        w,
        dat_rmr_bind(rmr, lmr, w.pointer(segment), privileges(w), va, ep, dto.cookie, dto.flags, &mut key)
    ) {
        dto.note(w, ep, false);
        let address = if va == DAT_VA_TYPE_ZB { 0 } else { window.address };
        w.remotes.push(Region { handle: rmr, address, key, ..window });
    }
}

fn sync(w: &mut World<'_>) {
    let (ia, dto) = (w.handle(IA), Dto::new(w));
    match w.input.flag() {
        true => call!(w, dat_lmr_sync_rdma_read(ia, dto.iov(), dto.count as DAT_VLEN)),
        false => call!(w, dat_lmr_sync_rdma_write(ia, dto.iov(), dto.count as DAT_VLEN)),
    };
}
