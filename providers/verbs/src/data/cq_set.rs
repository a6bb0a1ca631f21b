//! A device's completion queues, which cannot overrun.
//!
//! Queue pairs and SRQs share a few of them, and each reserves an entry for every slot that it has. A new one is three
//! times the size of all the others together, so there are few to poll. The Recvs of an endpoint that waits for
//! solicited messages have one to themselves: only a notification tells those messages from others.

use std::io;
use std::sync::Arc;

use rudapl_core::{Qp, SrqId};

use crate::sys::{Batch, Cq, CqChannel};

/// The size of the first queue. Drivers round up to a power of two, and keep one entry for themselves.
const FIRST_SIZE: u32 = 1023;

/// The completion queues of one DAT device.
pub struct CqSet {
    channel: Arc<CqChannel>,
    largest: u32,
    /// Whether the device can notify of solicited messages alone. If not, every message counts as solicited.
    tells_solicited: bool,
    /// There is always at least one.
    members: Vec<Member>,
    /// The place of the one that [`CqSet::poll_next`] polled last.
    turn: usize,
    srqs: SrqShare,
}

/// How many SRQs there are, and the entries that they have reserved.
#[derive(Default)]
struct SrqShare {
    count: u64,
    entries: u64,
}

impl SrqShare {
    /// The entries to leave out when sizing a new queue for an SRQ of `depth`, or for a queue pair if that is 0.
    /// One deep SRQ is no sign of many shallow ones or queue pairs to come, so on average each counts for `depth` at most.
    fn excess(&self, depth: u32) -> u64 {
        self.entries.saturating_sub(self.count * u64::from(depth))
    }
}

/// What a queue is for, if it is not shared.
#[derive(Clone, Copy)]
pub struct Solicited {
    /// The endpoint whose solicited messages alone make it notify.
    pub qp: Qp,
    /// That endpoint's SRQ. The queue has room for all of its buffers.
    pub srq: Option<SrqId>,
}

struct Member {
    cq: Arc<Cq>,
    /// The entries that may be reserved, and those that have not been. Only shared queues have any.
    size: u32,
    free: u32,
    armed: bool,
    /// See [`CqSet::keep_polling`].
    needs_polling: bool,
    solicited: Option<Solicited>,
}

/// The size of a new queue for `needed` entries, when there are `total` already.
fn next_size(total: u64, needed: u32, largest: u32) -> u32 {
    let wanted = (total * 3).max(needed.into()).max(FIRST_SIZE.into());
    ((wanted + 1).next_power_of_two() - 1).min(largest.into()) as u32
}

/// By how much a queue of `size` grows to spare `more` entries, when it has `free` ones, and how many it can spare then.
fn extension(size: u32, free: u32, more: u32, largest: u32) -> (u32, u32) {
    let growth = more.saturating_sub(free).min(largest - size);
    (growth, more.min(free + growth))
}

impl CqSet {
    /// A set with one queue, for at least `first` entries. `largest` is the device's limit.
    pub fn new(channel: Arc<CqChannel>, first: u32, largest: u32, tells_solicited: bool) -> io::Result<Self> {
        let srqs = SrqShare::default();
        let mut set = Self { channel, largest, tells_solicited, members: Vec::new(), turn: 0, srqs };
        set.add_shared(next_size(0, first, largest), 1)?;
        Ok(set)
    }

    /// Where the queues notify.
    pub fn channel(&self) -> &CqChannel {
        &self.channel
    }

    /// The queue at `place`, for polling them all.
    #[inline(always)]
    pub fn get(&self, place: usize) -> Option<&Cq> {
        self.members.get(place).map(|member| &*member.cq)
    }

    /// Polls the queues in turn until one has completions, and says whether any had.
    #[inline(always)]
    pub fn poll_next(&mut self, batch: &mut Batch) -> bool {
        match &self.members[..] {
            [only] => batch.refill(&only.cq) > 0,
            _ => self.poll_in_turn(batch),
        }
    }

    #[inline(never)]
    fn poll_in_turn(&mut self, batch: &mut Batch) -> bool {
        (0..self.members.len()).any(|_| {
            self.turn = self.turn.checked_sub(1).unwrap_or(self.members.len() - 1);
            batch.refill(&self.members[self.turn].cq) > 0
        })
    }

    /// The most entries that a queue can have.
    pub fn largest(&self) -> u32 {
        self.largest
    }

    /// Finds a queue with `entries` to spare for a queue pair.
    pub fn reserve(&mut self, entries: u32) -> io::Result<Arc<Cq>> {
        self.find_room(entries, self.srqs.excess(0))
    }

    fn find_room(&mut self, entries: u32, excess: u64) -> io::Result<Arc<Cq>> {
        if !self.members.iter().any(|member| member.free >= entries) {
            let total = self.members.iter().map(|member| u64::from(member.size)).sum::<u64>() - excess;
            self.add_shared(next_size(total, entries, self.largest), entries)?;
        }
        let member = self.members.iter_mut().find(|member| member.free >= entries);
        let member = member.ok_or(io::Error::from_raw_os_error(libc::EINVAL))?;
        member.free -= entries;
        Ok(member.cq.clone())
    }

    /// [`CqSet::reserve`] for an SRQ.
    pub fn reserve_for_srq(&mut self, entries: u32) -> io::Result<Arc<Cq>> {
        let cq = self.find_room(entries, self.srqs.excess(entries))?;
        self.srqs.count += 1;
        self.srqs.entries += u64::from(entries);
        Ok(cq)
    }

    /// [`CqSet::release`] for an SRQ.
    pub fn release_for_srq(&mut self, cq: &Cq, entries: u32) {
        self.srqs.count -= 1;
        self.reserve_fewer(cq, entries);
    }

    /// Takes `fewer` from an SRQ's reservation in `cq`.
    pub fn reserve_fewer(&mut self, cq: &Cq, fewer: u32) {
        self.srqs.entries -= u64::from(fewer);
        self.release(cq, fewer);
    }

    /// Adds `more` to an SRQ's reservation in `cq`, and resizes that if it has too few to spare. Returns how many it has added,
    /// which is fewer only if the device allows no larger queue.
    pub fn reserve_more(&mut self, cq: &Cq, more: u32) -> io::Result<u32> {
        let Some(member) = self.members.iter_mut().find(|member| member.cq.key() == cq.key()) else {
            return Ok(0);
        };
        let (growth, added) = extension(member.size, member.free, more, self.largest);
        if growth > 0 {
            cq.resize(member.size + growth)?;
        }
        (member.size, member.free) = (member.size + growth, member.free + growth - added);
        self.srqs.entries += u64::from(added);
        Ok(added)
    }

    /// Makes a queue that is not shared. Give it back as if 0 entries had been reserved.
    pub fn dedicate(&mut self, size: u32, solicited: Solicited) -> io::Result<Arc<Cq>> {
        self.add(size, Some(solicited))
    }

    /// Resizes the queues of an SRQ's endpoints that wait for solicited messages.
    pub fn resize_dedicated(&self, srq: SrqId, size: u32) -> io::Result<()> {
        self.members
            .iter()
            .filter(|member| member.solicited.is_some_and(|solicited| solicited.srq == Some(srq)))
            .try_for_each(|member| member.cq.resize(size))
    }

    /// Marks a queue whose unsolicited messages raise no notification, yet must be seen in time to post more Recvs or
    /// to check a watermark.
    pub fn keep_polling(&mut self, cq: &Cq) {
        let members = self.members.iter_mut().filter(|member| member.cq.key() == cq.key());
        members.for_each(|member| member.needs_polling = true);
    }

    /// Whether a queue must be polled from time to time although it does not notify.
    pub fn needs_polling(&self) -> bool {
        self.members.iter().any(|member| member.needs_polling)
    }

    /// Gives back a reservation whose completions have all been read.
    pub fn release(&mut self, cq: &Cq, entries: u32) {
        let Some(place) = self.members.iter().position(|member| member.cq.key() == cq.key()) else { return };
        let member = &mut self.members[place];
        member.free += entries;
        if place > 0 && member.free == member.size {
            self.members.remove(place);
            self.turn = 0;
        }
    }

    /// The queue with this key has notified. Returns the endpoint, if that means a solicited message.
    pub fn notified(&mut self, key: usize) -> Option<Qp> {
        let member = self.members.iter_mut().find(|member| member.cq.key() == key)?;
        member.armed = false;
        member.solicited.map(|solicited| solicited.qp)
    }

    /// Has the queue with this key notify of its next solicited message. If that fails, [`CqSet::arm`] tries again.
    pub fn arm_solicited(&mut self, key: usize) {
        if let Some(member) = self.members.iter_mut().find(|member| member.cq.key() == key) {
            member.armed = member.cq.request_notification(self.tells_solicited).is_ok();
        }
    }

    /// Has every queue notify of its next completion.
    pub fn arm(&mut self) -> io::Result<()> {
        for member in self.members.iter_mut().filter(|member| !member.armed) {
            member.cq.request_notification(self.tells_solicited && member.solicited.is_some())?;
            member.armed = true;
        }
        Ok(())
    }

    /// Adds a shared queue of `size`, or else the largest half of that, down to `least`, that the device will make.
    /// irdma doubles every size, and so cannot reach the limit that it reports (`get_cq_size`).
    fn add_shared(&mut self, mut size: u32, least: u32) -> io::Result<()> {
        loop {
            match self.add(size, None) {
                Err(_) if size > least => size = (size / 2).max(least),
                result => return result.map(drop),
            }
        }
    }

    fn add(&mut self, size: u32, solicited: Option<Solicited>) -> io::Result<Arc<Cq>> {
        let cq = Arc::new(Cq::new(&self.channel, size)?);
        let size = if solicited.is_some() { 0 } else { size };
        // A thread that is already asleep on the channel must hear of this queue too.
        cq.request_notification(self.tells_solicited && solicited.is_some())?;
        self.members.push(Member {
            cq: cq.clone(),
            size,
            free: size,
            armed: true,
            needs_polling: false,
            solicited,
        });
        Ok(cq)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thousand_deep_connections_need_few_queues() {
        let (each, mut sizes) = (2 * 1024, Vec::new());
        while sizes.iter().map(|size| size / each).sum::<u32>() < 1000 {
            sizes.push(next_size(sizes.iter().sum::<u32>().into(), each, (1 << 22) - 1));
        }
        assert_eq!(sizes, [4095, 16383, 65535, 262_143, 1_048_575, 4_194_303]);
    }

    /// The sizes of the queues that SRQs of these depths need.
    fn sizes_for_srqs(depths: &[u32]) -> Vec<u32> {
        let (mut srqs, mut sizes, mut free) = (SrqShare::default(), Vec::new(), 0);
        for &depth in depths {
            if free < depth {
                free = next_size(u64::from(sizes.iter().sum::<u32>()) - srqs.excess(depth), depth, u32::MAX);
                sizes.push(free);
            }
            free -= depth;
            srqs = SrqShare { count: srqs.count + 1, entries: srqs.entries + u64::from(depth) };
        }
        sizes
    }

    #[test]
    fn many_srqs_need_few_queues() {
        assert_eq!(sizes_for_srqs(&[1023; 256]), [1023, 4095, 16383, 65535, 262_143]);
    }

    #[test]
    fn a_deep_srq_does_not_enlarge_the_next_queue() {
        assert_eq!(sizes_for_srqs(&[1_048_575, 255]), [1_048_575, 1023]);
    }

    #[test]
    fn no_queue_is_larger_than_the_device_allows() {
        assert_eq!([next_size(0, 0, 255), next_size(1 << 40, 1, 32767)], [255, 32767]);
    }

    #[test]
    fn a_reservation_takes_the_free_entries_first_and_stops_at_the_largest_size() {
        assert_eq!([10, 30, 500].map(|more| extension(100, 20, more, 255)), [(0, 10), (10, 30), (155, 175)]);
    }
}
