//! What the SRQ does, as tables. Every cell comes from running core.

use rudapl_abi::*;
use rudapl_core::*;

use crate::common::Dequeue;
use crate::common::table;
use crate::sim::{Message, Server};

type Soft = Server<false>;

fn said<T>(result: Result<T>, success: impl FnOnce(T) -> String) -> String {
    result.map_or_else(|error| names::status(error.code()).to_string().replace("DAT_", ""), success)
}

fn ok(result: Result<()>) -> String {
    said(result, |()| "ok".into())
}

fn posted(server: &mut Soft, through: Option<usize>) -> String {
    let result = server.post(through);
    let flushed = through.and_then(|client| server.dequeue(client)).and_then(|completion| completion.fault);
    let available = server.device.srq_query(server.srq).unwrap().available;
    said(result, |()| {
        format!("ok, {available} available{}", flushed.map_or(String::new(), |fault| format!(", {fault:?}")))
    })
}

// SRQ-8, SRQ-10, SRQ-11, SRQ-12, SRQ-23, SRQ-28, SRQ-29, SRQ-30, SRQ-34, SRQ-35, SRQ-38, RULING-1, RULING-4.
#[test]
fn state_by_call() {
    type Call = fn(&mut Soft) -> String;
    let calls: [(&str, Call); 17] = [
        ("srq_post_recv", |server| posted(server, None)),
        ("ep_post_recv", |server| posted(server, Some(0))),
        ("ep_post_recv, EP disconnected", |server| {
            server.end(0, Ending::Disconnected);
            posted(server, Some(0))
        }),
        ("ep_post_recv, strict", |server| {
            server.add_client(EpAttr { strict_srq_post: true, ..EpAttr::default() }).unwrap();
            posted(server, Some(1))
        }),
        ("srq_query", |server| {
            said(server.device.srq_query(server.srq), |info| {
                if info.failed { "ERROR" } else { "OPERATIONAL" }.into()
            })
        }),
        ("srq_ep_query", |server| ok(server.device.srq_ep_query(server.srq, server.clients[0].ep).map(drop))),
        ("srq_resize to 8", |server| ok(server.device.srq_resize(server.srq, 8))),
        ("srq_resize to 1", |server| ok(server.device.srq_resize(server.srq, 1))),
        ("srq_resize to 0", |server| ok(server.device.srq_resize(server.srq, 0))),
        ("srq_set_lw to 1", |server| {
            let result = server.device.srq_set_lw(server.srq, 1);
            said(result, |()| if server.next_async().is_some() { "ok, event" } else { "ok" }.into())
        }),
        ("srq_set_lw to 3", |server| ok(server.device.srq_set_lw(server.srq, 3))),
        ("ep_create_with_srq", |server| ok(server.add_client(EpAttr::default()))),
        ("ep_post_send", |server| {
            ok(server.device.post_send(
                server.clients[0].ep,
                Dto { segments: &[], cookie: 0, flags: 0 },
                None,
            ))
        }),
        ("a message arrives", |server| {
            server.start_message(0);
            match server.message(0) {
                Some(Message::Stalled) => "stalls".into(),
                Some(Message::Arriving(_)) => "takes a buffer".into(),
                None => format!("EP {:?}", server.device.ep_query(server.clients[0].ep).unwrap().state),
            }
        }),
        ("rudapl_srq_fail", |server| {
            let result = server.device.srq_fail(server.srq);
            said(result, |()| if server.next_async().is_some() { "ok, event" } else { "ok" }.into())
        }),
        ("srq_free, EP attached", |server| ok(server.device.srq_free(server.srq))),
        ("srq_free, EP freed", |server| {
            server.device.ep_free(server.clients[0].ep).unwrap();
            ok(server.device.srq_free(server.srq))
        }),
    ];
    let states =
        [("OPERATIONAL, empty", 0, false), ("OPERATIONAL, full", 2, false), ("ERROR, 1 buffer", 1, true)];
    let mut rows = vec![
        ["depth 2, one connected EP"]
            .into_iter()
            .chain(states.map(|state| state.0))
            .map(String::from)
            .collect(),
    ];
    for (name, call) in calls {
        let cells = states.map(|(_, buffers, failed)| {
            let mut server = Soft::new(2, 1);
            (0..buffers).for_each(|_| server.post(None).unwrap());
            if failed {
                server.device.srq_fail(server.srq).unwrap();
                server.next_async().unwrap();
            }
            call(&mut server)
        });
        rows.push([name.to_owned()].into_iter().chain(cells).collect());
    }
    insta::assert_snapshot!(table(&rows));
}

/// Runs steps on an SRQ of depth `depth` with the endpoints A and B, and tabulates where the buffers are.
fn trace<const DEVICE: bool>(depth: i32, steps: &str) -> String {
    let mut server = Server::<DEVICE>::new(depth, 2);
    let head = ["step", "available", "held", "queued", "reaped", "outstanding", "result and events"];
    let (mut rows, mut reaped) = (vec![head.map(String::from).to_vec()], 0);
    for step in steps.split(';').map(str::trim) {
        let words: Vec<_> = step.split(' ').collect();
        let (client, srq) = (usize::from(words[0] == "B"), server.srq);
        let (ep, number) = (server.clients[client].ep, words.last().unwrap().parse().unwrap_or(0));
        let mut notes = Vec::new();
        let result = match words[..] {
            ["post", _] => (0..number).try_for_each(|_| server.post(None)),
            ["resize", _] => server.device.srq_resize(srq, number),
            ["low", "watermark", _] => server.device.srq_set_lw(srq, number),
            ["fail"] => server.device.srq_fail(srq),
            [_, "posts"] => server.post(Some(client)),
            [_, "disconnects"] => server.device.ep_disconnect(ep, DAT_CLOSE_ABRUPT_FLAG),
            [_, "reconnects"] => server.connect(client),
            [_, "soft", "watermark", _] => server.device.ep_set_watermark(ep, number, DAT_WATERMARK_INFINITE),
            [_, "hard", "watermark", _] => server.device.ep_set_watermark(ep, DAT_WATERMARK_INFINITE, number),
            _ => {
                match words[1] {
                    "starts" => server.start_message(client),
                    "finishes" => server.finish_message(client),
                    "breaks" => server.end(client, Ending::Broken),
                    "dequeues" => {
                        let completion = server.dequeue(client).expect(step);
                        assert_eq!(completion.ep, ep);
                        reaped += 1;
                        let status = completion.fault.map_or("received".into(), |fault| format!("{fault:?}"));
                        notes.push(format!("buffer {} {status}", completion.cookie));
                    }
                    _ => panic!("no such step: {step}"),
                }
                Ok(())
            }
        };
        notes.extend(result.is_err().then(|| ok(result)));
        notes.extend(events(&mut server));
        let info = server.device.srq_query(srq).unwrap();
        let eps = [0, 1].map(|client| server.device.srq_ep_query(srq, server.clients[client].ep).unwrap());
        let pair =
            |[a, b]: [Option<u32>; 2]| [a, b].map(|n| n.map_or("?".into(), |n| n.to_string())).join(" + ");
        let (held, queued) = (pair(eps.map(|ep| ep.held)), pair(eps.map(|ep| Some(ep.queued))));
        let [available, reaped, outstanding] =
            [info.available, reaped, info.outstanding].map(|n| n.to_string());
        rows.push(vec![step.into(), available, held, queued, reaped, outstanding, notes.join("; ")]);
    }
    format!(
        "Depth {depth}. Held and queued are A + B; a message starts, and finishes, arriving.\n\n{}",
        table(&rows)
    )
}

fn events<const DEVICE: bool>(server: &mut Server<DEVICE>) -> Vec<String> {
    let (first, mut notes) = (server.clients[0].ep, Vec::new());
    let name = |ep| if ep == first { "A" } else { "B" };
    while let Ok(Event::Connection { number, ep, .. }) = server.device.evd_dequeue(server.evd) {
        notes.push(format!("{} {}", name(ep), names::event(number)).replace("DAT_CONNECTION_EVENT_", ""));
    }
    while let Some((object, reason)) = server.next_async() {
        notes.push(match (object == server.srq, reason) {
            (true, DAT_SRQ_LOW_WATERMARK_EVENT) => "async SRQ LOW_WATERMARK".into(),
            (true, DAT_SRQ_TRANSFER_TO_ERROR) => "async SRQ TRANSFER_TO_ERROR".into(),
            (false, DAT_SRQ_SOFT_HIGH_WATERMARK_EVENT) => {
                format!("async {} SOFT_HIGH_WATERMARK", name(object))
            }
            (false, DAT_EP_TRANSFER_TO_ERROR) => format!("async {} TRANSFER_TO_ERROR", name(object)),
            other => panic!("unknown async event {other:?}"),
        });
    }
    let stalled = (0..2).filter(|&client| server.message(client) == Some(Message::Stalled));
    notes.extend(stalled.map(|client| format!("{} is stalled", ["A", "B"][client])));
    notes
}

// SRQ-3, SRQ-7, SRQ-9, SRQ-12, SRQ-17.
#[test]
fn normal_use() {
    let steps = "post 5; low watermark 4; A starts; A finishes; B starts; A starts; A finishes; B finishes; \
        B dequeues; A dequeues; A dequeues; A posts; low watermark 4";
    insta::assert_snapshot!(trace::<false>(8, steps));
    insta::assert_snapshot!("normal_use_on_a_device", trace::<true>(8, steps));
}

// SRQ-19, SRQ-20, SRQ-22, RULING-1.
#[test]
fn disconnect() {
    let steps = "post 2; A starts; A finishes; A starts; B starts; A disconnects; A posts; A dequeues; A dequeues; \
        A dequeues; post 2; B breaks; B dequeues; A reconnects; A starts; A finishes; A dequeues";
    insta::assert_snapshot!(trace::<false>(4, steps));
}

// SRQ-8, SRQ-10.
#[test]
fn resize() {
    let steps = "post 3; A starts; B starts; B finishes; resize 1; resize 4; post 2; post 1; A finishes; A dequeues; \
        B dequeues; low watermark 3; resize 2; low watermark 0; resize 2; post 1";
    insta::assert_snapshot!(trace::<false>(2, steps));
}

// SRQ-26, SRQ-28, SRQ-29, SRQ-30, RULING-4.
#[test]
fn failure() {
    let steps = "post 3; low watermark 1; A starts; fail; post 1; resize 8; A finishes; A dequeues; B starts; \
        B reconnects; A starts";
    insta::assert_snapshot!(trace::<false>(4, steps));
    insta::assert_snapshot!(
        "failure_with_a_stalled_ep",
        trace::<false>(4, "post 1; A starts; B starts; fail; A finishes; A dequeues")
    );
    insta::assert_snapshot!(
        "failure_on_a_device",
        trace::<true>(4, "post 3; A starts; fail; post 1; A dequeues; B reconnects")
    );
}

// SRQ-13, SRQ-14.
#[test]
fn high_watermarks() {
    let steps = "post 4; A soft watermark 0; A starts; A finishes; A starts; B hard watermark 0; B starts; \
        B dequeues; A hard watermark 0";
    insta::assert_snapshot!(trace::<false>(4, steps));
}
