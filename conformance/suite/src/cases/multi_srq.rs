//! Multi-receive buffers that many senders share.

use crate::fixture::*;

cases!(
    #[case(Ruling, "MRB-1 MRB-3 MRB-4")]
    fn buffer_takes_many_senders_and_outlives_them() {
        let (shared, near) = (Side::far().shared(8, LARGEST), Side::near());
        let buffer = shared.offer(1, 4 * SLOT);
        for id in 0..4 {
            let (a, b) = shared.serve(near);
            a.send(id)?;
            assert_eq!(buffer.takes(id, id as usize * SLOT, SLOT).handle, *b.ep);
            disconnect(a, b);
            b.ep.free()?;
        }
        assert!(buffer.is_released(SUCCESS, 4 * SLOT, 4).handle.is_null());
        shared.evd.stays_empty();
    }

    #[case(Ruling, "MRB-7 SRQ-34 EP-48")]
    fn messages_wait_for_a_buffer_until_their_ep_is_freed() {
        let (shared, near) = (Side::far().shared(8, LARGEST), Side::near());
        let [(a, kept), (c, freed), (e, live)] = [(); 3].map(|()| shared.serve(near));
        for (from, to, id) in [(c, freed, 1), (a, kept, 2)] {
            from.send(id).and(from.ep.disconnect(GRACEFUL))?;
            from.request.done(id);
            to.conn.expect(DISCONNECTED);
        }
        // A buffer that is posted through a disconnected EP is a marker.
        assert_eq!(kept.offer(9, KIB, 0, 0).is_released(FLUSHED, 0, 0).handle, *kept.ep);
        freed.ep.free().and(kept.ep.reset()).and(e.send(3))?;
        shared.evd.stays_empty();
        let buffer = live.offer(1, KIB, 0, 0);
        assert_eq!(buffer.takes(2, 0, SLOT).handle, *kept.ep);
        assert_eq!(buffer.takes(3, SLOT, SLOT).handle, *live.ep);
        shared.evd.stays_empty();
    }

    #[case(Ruling, "MRB-10 SRQ-7 SRQ-10 SRQ-12 SRQ-38")]
    fn counts_and_the_low_watermark_are_of_buffers() {
        let shared = Side::far().shared(2, LARGEST);
        let (a, b) = shared.serve(Side::near());
        let first = shared.offer(1, 3 * SLOT);
        shared.offer(2, KIB);
        shared.srq.set_lw(2)?;
        a.send(1).and(a.send(2))?;
        shared.evd.fills_to(2);
        shared.side.async_evd.stays_empty();
        assert_eq!((shared.counts(), shared.srq.ep_queued(b.ep)?), ((2, 2), 2));
        a.send(3)?;
        shared.side.async_evd.reports(ASYNC_EP_BROKEN, *shared.srq, DAT_SRQ_LOW_WATERMARK_EVENT);
        (0..3).for_each(|id| _ = first.takes(id + 1, id as usize * SLOT, SLOT));
        assert_eq!((shared.counts(), shared.srq.ep_queued(b.ep)?), ((1, 2), 0));
        shared.srq.post_multi(Some(b.mem.local()), 3, 0, 0).fails(INSUFFICIENT_RESOURCES);
        shared.srq.resize(1).fails(INVALID_STATE);
        shared.srq.resize(3)?;
        shared.offer(3, KIB);
        first.is_released(SUCCESS, 3 * SLOT, 3);
        assert_eq!(shared.counts(), (2, 2));
    }

    #[case(Ruling, "MRB-10 SRQ-13 SRQ-14")]
    fn high_watermarks_count_queued_messages() {
        let shared = Side::far().shared(2, LARGEST);
        let b = shared.side.end_from(shared.new_ep().named(c"RUDAPL_WATERMARK", c"queued"));
        let (a, b) = connect(Side::near().end(), b);
        let buffer = shared.offer(1, 16 * KIB);
        b.ep.set_watermark(2, 4)?;
        a.send(0).and(a.send(1))?;
        shared.evd.fills_to(2);
        shared.side.async_evd.stays_empty();
        a.send(2)?;
        shared.side.async_evd.reports(ASYNC_EP_BROKEN, *b.ep, DAT_SRQ_SOFT_HIGH_WATERMARK_EVENT);
        a.send(3)?;
        shared.evd.fills_to(4);
        assert_eq!(b.state(), CON);
        a.send(4)?;
        b.breaks();
        (0..4).for_each(|id| _ = buffer.takes(id, id as usize * SLOT, SLOT));
    }

    #[case(Ruling, "MRB-10 SRQ-13")]
    fn high_watermark_of_an_ep_counts_its_own_buffers() {
        let end = Side::near().end_taking(&[MULTI]);
        end.ep.set_watermark(1, NO_MARK)?;
        end.offer(1, KIB, 0, 0);
        end.side.async_evd.is_empty();
        end.offer(2, KIB, 0, 0);
        end.side.async_evd.reports(ASYNC_EP_BROKEN, *end.ep, DAT_SRQ_SOFT_HIGH_WATERMARK_EVENT);
    }

    #[case(Ruling, "MRB-3 MRB-8")]
    fn slow_large_message_is_overtaken() {
        let mut race = Race::new();
        race.peer.process.resume();
        while !race.has_large {
            race.take(race.rota.shared.evd.next());
        }
        race.send_small_ones();
    }

    #[case(Ruling, "MRB-8")]
    fn sender_dies_in_mid_message() {
        let mut race = Race::new();
        race.peer.process.kill();
        race.slow.loses_peer();
        race.send_small_ones();
    }

    /// Eight processes send a million messages, or on verbs, which may be emulated, eight thousand.
    #[case(Ruling, "MRB-1 MRB-2 MRB-3 MRB-6")]
    fn eight_senders_lose_nothing() {
        let peers: Vec<_> =
            (0..SENDERS).map(|sender| Peer::spawn(move |line| send_all(line, sender))).collect();
        let (shared, source) = (Side::near().shared(4, LARGEST), pattern(0, 2 * LARGEST));
        let each = if is_verbs() { 1000 } else { 125_000 };
        let eps: Vec<_> = peers.iter().map(|peer| *peer.line.accept(shared.end()).ep).collect();
        let rules = [(64 * KIB, 0, 1), (16 * KIB, LARGEST as u32, 8), (9001, 100, 64), (LARGEST, 0, 0)];
        let mut rota = Rota::new(shared, &rules);
        peers.iter().for_each(|peer| peer.line.tell(each as u64));
        let (mut received, mut left) = ([0; SENDERS], SENDERS * each);
        while left > 0 {
            rota.check(&shared.evd.next(), |ep| {
                let sender =
                    eps.iter().position(|&other| other == ep).expect("the event names a sender's EP");
                let (offset, length) = message(sender, received[sender]);
                (received[sender], left) = (received[sender] + 1, left - 1);
                &source[offset..offset + length]
            });
        }
        assert_eq!(received, [each; SENDERS]);
        for peer in peers {
            peer.line.tell(0);
            peer.process.join();
        }
        eps.iter().try_for_each(|&ep| Ep(ep).free()).and(shared.srq.free())?;
        for _ in rules {
            rota.check_release(&shared.evd.expect(RELEASE));
        }
        shared.evd.is_empty();
    }
);

/// One sender's large message against another's small ones.
struct Race {
    peer: Peer,
    rota: Rota,
    slow: End,
    quick: End,
    has_large: bool,
    small_ones: u64,
}

impl Race {
    fn large() -> Vec<u8> {
        pattern(7, if is_verbs() { 2 } else { 16 } * KIB * KIB)
    }

    /// Freezes a sender just after it has posted the large message, and fills buffers with small ones. A link that
    /// needs no help from the sender may finish the large one meanwhile.
    fn new() -> Self {
        let peer = Peer::spawn(|line| {
            let (a, large) = (line.connect(Side::far().end()), Self::large());
            let message = a.side.mem(large.len(), LOCAL);
            message.set(&large);
            line.hear();
            a.ep.post_send(&[message.local()], 1, 0)?;
            line.tell(0);
            line.linger()
        });
        let size = Self::large().len();
        let shared = Side::near().shared(8, size);
        let (slow, (quick, _)) = (peer.line.accept(shared.end()), shared.serve(Side::far()));
        // Four small messages release a buffer.
        let rota = Rota::new(shared, &[(size, (size - 3 * SLOT) as u32, 0); 2]);
        peer.line.tell(0);
        peer.line.hear();
        peer.process.stop();
        let mut race = Self { peer, rota, slow, quick, has_large: false, small_ones: 0 };
        race.send_small_ones();
        race
    }

    fn send_small_ones(&mut self) {
        let end = self.small_ones + 10;
        (self.small_ones..end).try_for_each(|id| self.quick.send(id)).must();
        while self.small_ones < end {
            self.take(self.rota.shared.evd.next());
        }
    }

    fn take(&mut self, event: Event) {
        self.rota.check(&event, |ep| {
            if ep == *self.slow.ep {
                assert!(!std::mem::replace(&mut self.has_large, true), "the large message came twice");
                return Self::large();
            }
            self.small_ones += 1;
            pattern(self.small_ones - 1, SLOT)
        });
    }
}

const SENDERS: usize = 8;

/// Where a sender's message lies in the pattern that all share, and its length. Most are small.
fn message(sender: usize, number: usize) -> (usize, usize) {
    let random = ((number * SENDERS + sender) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let [kind, size, offset] = [60, 20, 40].map(|shift| (random >> shift) as usize);
    (offset % LARGEST, size % (1 + if kind == 0 { LARGEST } else { 8 << (kind % 7) }))
}

fn send_all(line: &Line, sender: usize) -> Result<(), crate::case::Failure> {
    const BATCH: usize = DEPTH as usize / 2;
    let a = line.connect(Side::far().end());
    let (source, total) = (a.mem.part(0, 2 * LARGEST).filled(0), line.hear() as usize);
    for number in 0..total {
        let (offset, length) = message(sender, number);
        let ends_batch = (total - number) % BATCH == 1;
        a.ep.post_send(&[source.part(offset, length).local()], 0, if ends_batch { 0 } else { SUPPRESS })?;
        if ends_batch {
            a.request.done(0);
        }
    }
    line.hear();
    Ok(())
}

/// Buffers that take turns on an SRQ. Each is poisoned and reposted at its release.
struct Rota {
    shared: Shared,
    /// Each with its minimum and its alignment.
    buffers: Vec<(Mem, u32, u32)>,
    /// The one that is filling, what it should hold, and how many messages that is.
    current: usize,
    expected: Vec<u8>,
    messages: u64,
}

impl Rota {
    const POISON: u8 = 0xfe;

    fn new(shared: Shared, rules: &[(usize, u32, u32)]) -> Self {
        let buffers =
            rules.iter().map(|&(size, least, alignment)| (shared.side.mem(size, LOCAL), least, alignment));
        let rota = Self { shared, buffers: buffers.collect(), current: 0, expected: Vec::new(), messages: 0 };
        (0..rules.len()).for_each(|id| rota.post(id));
        rota
    }

    fn post(&self, id: usize) {
        let (mem, min_free, alignment) = self.buffers[id];
        mem.set(&vec![Self::POISON; mem.length()]);
        self.shared.srq.post_multi(Some(mem.local()), id as u64, min_free, alignment).must();
    }

    /// Checks the SRQ's next event. `next_of` gives the message that is due from an EP.
    fn check<B: AsRef<[u8]>>(&mut self, event: &Event, next_of: impl FnOnce(Handle) -> B) {
        // A message of any other buffer would be one that its release has overtaken.
        assert_eq!((event.cookie, event.status), (self.current as u64, SUCCESS));
        if event.number == RELEASE {
            self.check_release(event);
            return self.post(event.cookie as usize);
        }
        let ((mem, _, alignment), bytes) = (self.buffers[self.current], next_of(event.handle));
        let bytes = bytes.as_ref();
        let offset =
            self.expected.len().next_multiple_of(if alignment == 0 { 8 } else { alignment as usize });
        let told = (event.number, event.rudapl.address, event.length as usize);
        assert_eq!(told, (MESSAGE, mem.address() + offset as u64, bytes.len()));
        mem.part(offset, bytes.len()).equals(bytes);
        self.expected.extend_from_slice(&[Self::POISON; 64][..offset - self.expected.len()]);
        self.expected.extend_from_slice(bytes);
        self.messages += 1;
    }

    fn check_release(&mut self, event: &Event) {
        let (mem, used) = (self.buffers[self.current].0, self.expected.len());
        let told = (event.cookie as usize, event.length as usize, event.rudapl.messages);
        assert_eq!(told, (self.current, used, self.messages));
        mem.part(0, used).equals(&self.expected);
        mem.part(used, mem.length() - used).equals(&vec![Self::POISON; mem.length() - used]);
        self.expected.clear();
        (self.current, self.messages) = ((self.current + 1) % self.buffers.len(), 0);
    }
}
