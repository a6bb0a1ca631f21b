//! Tables and event traces, made by driving the provider, and the snapshots that they must equal.
//!
//! `tests/snapshots.rs` keeps the snapshots with `insta`. They are also built into the program, so that any
//! provider can be compared with them where there is no Cargo.

mod connection;
mod devices;
mod ep_calls;
mod ep_events;
mod extension;
mod waiting;

use crate::fixture::*;

struct Trace {
    name: &'static str,
    make: fn() -> String,
    snapshot: &'static str,
}

macro_rules! traces {
    ($($module:ident::$name:ident),*) => {
        const TRACES: &[Trace] = &[$(Trace {
            name: stringify!($name),
            make: $module::$name,
            snapshot: include_str!(concat!("../../tests/snapshots/snapshots__", stringify!($name), ".snap")),
        }),*];
    };
}

traces!(
    ep_calls::ep_calls,
    ep_events::ep_events,
    waiting::evd_calls,
    waiting::cno_calls,
    devices::devices,
    connection::connect,
    connection::reject,
    connection::timeout,
    connection::graceful_disconnect,
    connection::abrupt_disconnect,
    connection::broken,
    extension::target_completion,
    extension::rma_counters,
    extension::multi_receive
);

/// The function that makes trace `name`.
pub fn find(name: &str) -> Result<fn() -> String, String> {
    let names = || TRACES.iter().map(|trace| trace.name).collect::<Vec<_>>().join(", ");
    let trace = TRACES.iter().find(|trace| trace.name == name);
    trace.map(|trace| trace.make).ok_or_else(|| format!("no trace is called {name}; there are {}", names()))
}

/// Makes a trace and compares it with its snapshot.
#[track_caller]
pub fn check(name: &str) {
    let make = find(name).unwrap_or_else(|message| panic!("{message}"));
    compare(rows(snapshot(name)), rows(&make()));
}

/// Makes one column of the table of EP calls, and compares it with that column of the snapshot.
#[track_caller]
pub fn check_ep_calls(state: State) {
    let stage = Stage::new();
    if state == TEN {
        need_provider_eps();
    }
    let column = 1 + STATES.iter().position(|&other| other == state).unwrap_or_default();
    let expected = rows(snapshot("ep_calls")).into_iter().filter(|row| row.len() > STATES.len()).skip(1);
    let actual = ep_calls::CALLS.iter().zip(ep_calls::column(&stage, state));
    compare(
        expected.map(|row| vec![row[0].clone(), row[column].clone()]).collect(),
        actual.map(|(call, cell)| vec![call.label.into(), cell]).collect(),
    );
}

fn snapshot(name: &str) -> &'static str {
    let file = TRACES.iter().find(|trace| trace.name == name).map_or("", |trace| trace.snapshot);
    file.split_once("\n---\n").map_or("", |(_header, body)| body)
}

/// The cells of each line, whatever the widths of the columns.
fn rows(text: &str) -> Vec<Vec<String>> {
    let lines = text.lines().filter(|line| !line.is_empty() && !line.starts_with("--"));
    lines.map(|line| line.split('|').map(|cell| cell.trim().to_owned()).collect()).collect()
}

#[track_caller]
fn compare(expected: Vec<Vec<String>>, actual: Vec<Vec<String>>) {
    let only = |sign: &str, these: &[Vec<String>], those: &[Vec<String>]| -> String {
        these
            .iter()
            .filter(|row| !those.contains(row))
            .map(|row| format!("\n{sign} {}", row.join(" | ")))
            .collect()
    };
    let difference = only("expected", &expected, &actual) + &only("     got", &actual, &expected);
    assert!(expected == actual, "the rows differ from the snapshot{difference}");
}

/// Lays out a heading row and the rows under it, followed by `notes`.
fn table(rows: Vec<Vec<String>>, notes: &str) -> String {
    let widths: Vec<_> = (0..rows[0].len())
        .map(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0))
        .collect();
    let line = |row: &Vec<String>| {
        let cells: Vec<_> = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        cells.join(" | ").trim_end().to_owned() + "\n"
    };
    let rule: Vec<_> = widths.iter().map(|&width| "-".repeat(width)).collect();
    let body: String = rows[1..].iter().map(line).collect();
    format!("{}{}\n{body}\n{notes}", line(&rows[0]), rule.join("-|-")).trim_end().to_owned() + "\n"
}

fn cells<const N: usize>(cells: [&str; N]) -> Vec<String> {
    cells.map(String::from).to_vec()
}

/// `ok`, or the type of the error.
fn outcome<T>(result: &Dat<T>) -> String {
    result.as_ref().map_or_else(|ret| format!("{:?}", ret.code()), |_| "ok".into())
}
