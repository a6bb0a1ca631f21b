//! Every event of a connection's life, step by step.

use super::*;

const BUFFERED: &str = "\
Differs by link: a Send that has no Recv yet completes once it is buffered on shm and TCP, and only when it is
received on verbs. Such a Send is posted with SUPPRESS, and its flush on verbs is left out.";

pub fn connect() -> String {
    let mut log = Log::new();
    let Log { a, b, listener, .. } = log;
    log.step("both post Recv #1", a.recv(1).and(b.recv(1)), &[]);
    log.step("A connects", a.ep.connect(listener.to), &[listener.evd]);
    log.step("B accepts", log.cr.accept(b.ep, &[]), &[a.conn, b.conn]);
    log.step("A sends #2", a.send(2), &[a.request, b.recv]);
    log.step("B sends #3", b.send(3), &[a.recv, b.request]);
    log.step("A writes #4", a.write(4, b.slot(4).remote()), &[a.request]);
    log.step("B reads #5", b.read(5, a.slot(5).remote()), &[b.request]);
    log.finish("")
}

pub fn reject() -> String {
    let mut log = Log::new();
    let Log { a, listener, .. } = log;
    log.step("A posts Recvs #1 and #2", a.recv(1).and(a.recv(2)), &[]);
    log.step("A connects", a.ep.connect(listener.to), &[listener.evd]);
    log.step("B's side rejects", log.cr.reject(&[]), &[a.conn]);
    log.step("A resets, and posts Recv #3", a.ep.reset().and(a.recv(3)), &[]);
    log.step("B's side frees its PSP", listener.sp.free(), &[]);
    log.step("A connects", a.ep.connect(listener.to), &[a.conn]);
    log.finish("")
}

pub fn timeout() -> String {
    need_without(Deviation::AcceptUnconfirmed);
    let mut log = Log::new();
    let Log { a, b, listener, .. } = log;
    log.step("both post Recv #1", a.recv(1).and(b.recv(1)), &[]);
    log.step(
        "A connects, and time runs out",
        a.ep.connect(Connect { timeout: ample_timeout(a.side, b.side), ..listener.to }),
        &[listener.evd, a.conn],
    );
    log.step("B accepts, too late", log.cr.accept(b.ep, &[]), &[b.conn]);
    log.finish("")
}

pub fn graceful_disconnect() -> String {
    let mut log = Log::stalled();
    let Log { a, b, .. } = log;
    log.step("A disconnects gracefully", a.ep.disconnect(GRACEFUL), &[]);
    log.step("A sends #4", a.send(4), &[]);
    log.step("B posts Recvs #5 and #6", b.recv(5).and(b.recv(6)), &[a.conn, b.conn, b.recv, b.recv]);
    log.step("B disconnects", b.ep.disconnect(GRACEFUL), &[]);
    log.finish(BUFFERED)
}

pub fn abrupt_disconnect() -> String {
    let mut log = Log::stalled();
    let Log { a, b, .. } = log;
    log.step("A disconnects abruptly", a.ep.disconnect(ABRUPT), &[a.conn, b.conn]);
    log.step("A sends #4; B posts Recv #5", a.send(4).and(b.recv(5)), &[a.request, b.recv]);
    log.step("both reset", a.ep.reset().and(b.ep.reset()), &[]);
    log.finish(BUFFERED)
}

pub fn broken() -> String {
    need_without(Deviation::WriteCompletesEarly);
    let mut log = Log::new();
    let Log { a, b, listener, .. } = log;
    listener.join(a, b);
    log.step("both post Recv #1", a.recv(1).and(b.recv(1)), &[]);
    let bad = b.slot(3).through(b.mem.rmr_context ^ 0x0055_0000);
    let writes = a.write(2, b.slot(2).remote()).and(a.write(3, bad)).and(a.write(4, b.slot(4).remote()));
    log.step("A writes #2, #3 with a bad context, #4", writes, &[a.conn, b.conn, b.side.async_evd]);
    log.step("A disconnects", a.ep.disconnect(ABRUPT), &[]);
    log.finish("")
}

/// The cookie of the Send that [`BUFFERED`] describes.
const UNRECEIVED: u64 = 2;

/// An active end A, a passive end B, and the rows so far.
struct Log {
    a: End,
    b: End,
    listener: Listener<Psp>,
    /// The latest request.
    cr: Cr,
    has_unreceived: bool,
    rows: Vec<Vec<String>>,
}

impl Log {
    fn new() -> Self {
        let ((a, b), rows) = (ends(), vec![cells(["Step", "Result", "A", "B", "EVD", "Event"])]);
        Self { a, b, listener: b.side.listen(), cr: Cr::default(), has_unreceived: false, rows }
    }

    /// A connection on which A has requests that wait for B to post a Recv.
    fn stalled() -> Self {
        need_without(Deviation::NoRecvWait);
        let mut log = Self { has_unreceived: true, ..Self::new() };
        let Self { a, b, listener, .. } = log;
        listener.join(a, b);
        log.step("A posts Recv #1", a.recv(1), &[]);
        let requests = a.send_with(UNRECEIVED, SUPPRESS).and(a.write(3, b.slot(3).remote()));
        log.step("A sends #2 and writes #3; B has no Recv", requests, &[]);
        log
    }

    /// Waits for one event on each of `due`, and then records those and any others.
    fn step(&mut self, label: &str, result: Dat, due: &[Evd]) {
        let mut events: Vec<_> = due.iter().map(|evd| evd.next()).collect();
        std::thread::sleep(MOMENT);
        let mut start = cells([
            label,
            &outcome(&result),
            &format!("{:?}", self.a.state()),
            &format!("{:?}", self.b.state()),
        ]);
        let of = |name: &str, end: End| {
            let evds = [
                ("request", end.request),
                ("Recv", end.recv),
                ("connect", end.conn),
                ("async", end.side.async_evd),
            ];
            evds.map(|(stream, evd)| (format!("{name} {stream}"), evd))
        };
        let rows = self.rows.len();
        for (name, evd) in
            of("A", self.a).into_iter().chain(of("B", self.b)).chain([("B's PSP".into(), self.listener.evd)])
        {
            events.extend(evd.drain());
            for event in events.iter().filter(|event| event.evd == evd) {
                if event.number == CONNECTION_REQUEST {
                    self.cr = event.cr;
                }
                if !(self.has_unreceived
                    && evd == self.a.request
                    && (event.cookie, event.status) == (UNRECEIVED, FLUSHED))
                {
                    self.rows.push(
                        [
                            std::mem::replace(&mut start, cells([""; 4])),
                            vec![name.clone(), format!("{event:?}")],
                        ]
                        .concat(),
                    );
                }
            }
        }
        if self.rows.len() == rows {
            self.rows.push([start, cells([""; 2])].concat());
        }
    }

    fn finish(self, notes: &str) -> String {
        table(self.rows, notes)
    }
}
