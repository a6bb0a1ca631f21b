//! Every event of target-side completion, counters and multi-receive buffers, step by step.

use super::*;

pub fn target_completion() -> String {
    need_without(Deviation::NoRecvWait);
    let mut log = Log::new(connected_with(&[NOTICES]), Vec::new());
    let Log { a, b, .. } = log;
    let at = |offset, length| b.mem.part(offset, length).remote();
    log.step("B posts Recvs #1 to #3", (1..4).try_for_each(|id| b.recv(id)), &[]);
    let both = [a.request, b.recv];
    log.step("A writes #4, with 64 bytes attached", a.write_notify(4, at(4000, 100), &[1; 64]), &both);
    log.step("A writes, with 65 bytes attached", a.write_notify(5, at(4000, 100), &[1; 65]), &[]);
    log.step("A sends #5", a.send(5), &both);
    log.step("A reads #6, with nothing attached", a.read_notify(6, at(5000, 200), &[]), &both);
    log.step("A writes, suppressed; B has no Recv", a.notify(false, 7, at(6000, 8), b"abc", SUPPRESS), &[]);
    log.step("B posts Recvs #8 and #9", b.recv(8).and(b.recv(9)), &[b.recv]);
    let bad = b.slot(3).through(b.mem.rmr_context ^ 0x0055_0000);
    let ends = [a.request, a.conn, b.conn, b.side.async_evd];
    log.step("A writes #10 with a bad context", a.write_notify(10, bad, b"abc"), &ends);
    log.finish("")
}

pub fn rma_counters() -> String {
    need_without(Deviation::WriteCompletesEarly);
    let (a, b) = connected_with(&[COUNTS]);
    let counters = vec![
        ("EP's Writes", b.side.counter_of(*b.ep, WRITES)),
        ("EP's Reads", b.side.counter_of(*b.ep, READS)),
        ("LMR's, both", b.side.counter_of(*b.mem.lmr, WRITES | READS)),
    ];
    let mut log = Log::new((a, b), counters.clone());
    let counted = |which: usize, value| counters[which].1.wait(value, micros(patience())).0;
    let (own, other) = (b.slot(1).remote(), b.side.mem(SLOT, ALL).remote());
    log.step("A writes #1 to the LMR", a.write(1, own).and(counted(0, 1)), &[a.request]);
    log.step("A reads #2 from the LMR", a.read(2, own).and(counted(1, 1)), &[a.request]);
    log.step("A writes #3 to another LMR", a.write(3, other).and(counted(0, 2)), &[a.request]);
    log.step("B posts Recv #4; A sends #5", b.recv(4).and(a.send(5)), &[a.request, b.recv]);
    log.step("B waits for 3 Writes, timeout 0", counters[0].1.wait(3, 0).0, &[]);
    let bad = b.slot(3).through(b.mem.rmr_context ^ 0x0055_0000);
    let ends = [a.request, a.conn, b.conn, b.side.async_evd];
    log.step("A writes #6 with a bad context; B waits", a.write(6, bad).and(counted(0, 3)), &ends);
    log.step("B waits again, timeout 0", counters[0].1.wait(3, 0).0, &[]);
    log.finish("The counters are B's. Each shows its value and its errors.")
}

pub fn multi_receive() -> String {
    let mut log = Log::new(connected_to_multi(), Vec::new());
    let Log { a, b, .. } = log;
    let post = |id, length, min_free| {
        b.ep.post_multi(Some(b.mem.part(id as usize * 1000, length).local()), id, min_free, 0)
    };
    let send = |length| a.ep.post_send(&[a.mem.part(0, length).local()], 0, SUPPRESS);
    log.step("B posts #1: 64 bytes, minimum 0", post(1, 64, 0), &[]);
    log.step("B posts #2: 64 bytes, minimum 32", post(2, 64, 32), &[]);
    log.step("B posts a plain Recv", b.recv(9), &[]);
    log.step("A sends 10 and 0 bytes", send(10).and(send(0)), &[b.recv; 2]);
    log.step("A sends 48 bytes, which fill #1", send(48), &[b.recv; 2]);
    log.step("A sends 32 bytes, which leave the minimum", send(32), &[b.recv]);
    log.step("A sends 1 byte", send(1), &[b.recv; 2]);
    log.step("A sends 40 and 25 bytes; B has no buffer", send(40).and(send(25)), &[]);
    log.step("B posts #3: 64 bytes, one too few", post(3, 64, 0), &[b.recv; 2]);
    log.step("B posts #4 and #5", post(4, 64, 0).and(post(5, 64, 0)), &[b.recv]);
    log.step("B disconnects", b.ep.disconnect(ABRUPT), &[a.conn, b.conn]);
    log.step("B posts #6", post(6, 64, 0), &[b.recv]);
    log.finish("Buffer #N starts at N000. A's Sends are suppressed.")
}

/// An initiator A, a target B, and the rows so far.
struct Log {
    a: End,
    b: End,
    counters: Vec<Counter>,
    rows: Vec<Vec<String>>,
}

impl Log {
    fn new((a, b): (End, End), counters: Vec<(&str, Counter)>) -> Self {
        let (names, counters): (Vec<_>, _) = counters.into_iter().unzip();
        let heading = [&["Step", "Result"], &names[..], &["EVD", "Event"]].concat();
        Self { a, b, counters, rows: vec![heading.into_iter().map(String::from).collect()] }
    }

    /// Waits for one event on each of `due`, and then records those and any others.
    fn step(&mut self, label: &str, result: Dat, due: &[Evd]) {
        let mut events: Vec<_> = due.iter().map(|evd| evd.next()).collect();
        std::thread::sleep(MOMENT);
        let Self { a, b, .. } = *self;
        let evds = [
            ("A request", a.request),
            ("A Recv", a.recv),
            ("A connect", a.conn),
            ("B request", b.request),
            ("B Recv", b.recv),
            ("B connect", b.conn),
            ("B async", b.side.async_evd),
        ];
        let mut told = Vec::new();
        for (name, evd) in evds {
            events.extend(evd.drain());
            told.extend(events.iter().filter(|it| it.evd == evd).map(|it| cells([name, &self.describe(it)])));
        }
        if told.is_empty() {
            told.push(cells([""; 2]));
        }
        let readings = self.counters.iter().map(|counter| format!("{:?}", counter.read().must()));
        let mut start: Vec<_> = cells([label, &outcome(&result)]).into_iter().chain(readings).collect();
        for event in told {
            self.rows.push([start.clone(), event].concat());
            start.iter_mut().for_each(String::clear);
        }
    }

    /// Addresses are counted from the start of B's memory.
    fn describe(&self, event: &Event) -> String {
        let DAT_RUDAPL_EVENT_DATA { address, messages, target_address, target_length, .. } = event.rudapl;
        let offset = |address: u64| address.wrapping_sub(self.b.mem.address());
        let kind = if event.operation == DAT_DTO_RDMA_READ { "Read" } else { "Write" };
        match event.number {
            TARGET => format!("{event:?}; {kind} of {target_length} at {}", offset(target_address)),
            MESSAGE => format!("{event:?} at {}", offset(address)),
            RELEASE => format!("{event:?} at {}; messages: {messages}", offset(address)),
            _ => format!("{event:?}"),
        }
    }

    fn finish(self, notes: &str) -> String {
        table(self.rows, notes)
    }
}
