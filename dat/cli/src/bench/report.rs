//! The figures, as a table or as JSON.

use std::time::{Duration, Instant};

use clap::ValueEnum;
use serde::Serialize;

use super::plan::{Plan, Test, Via, Wait};
use crate::{output, size};

#[derive(Serialize)]
pub struct Report<'a> {
    ia: &'a str,
    test: Test,
    wait: Wait,
    touch: bool,
    via: Via,
    allocated: bool,
    idle_connections: u32,
    results: Vec<Figures>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cpu: Option<Idle>,
    #[serde(skip)]
    json: bool,
}

/// The result at one size.
#[derive(Serialize)]
pub struct Figures {
    size: u32,
    iterations: u64,
    seconds: f64,
    #[serde(flatten)]
    kind: Kind,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Kind {
    Latency { latency_us: Latency },
    Stream { window: u32, signal_every: u32, messages_per_second: f64, bytes_per_second: f64 },
}

#[derive(Debug, PartialEq, Serialize)]
struct Latency {
    min: f64,
    median: f64,
    mean: f64,
    p99: f64,
    p999: f64,
    max: f64,
}

/// Each end's use of one core.
#[derive(Serialize)]
pub struct Idle {
    pub seconds: f64,
    pub client_percent: f64,
    pub server_percent: f64,
}

impl<'a> Report<'a> {
    pub fn start(ia: &'a str, plan: &Plan, idle_connections: u32, json: bool) -> Self {
        let Plan { test, wait, touch, via, allocated, .. } = *plan;
        let report = Self {
            ia,
            test,
            wait,
            touch,
            via,
            allocated,
            idle_connections,
            results: Vec::new(),
            cpu: None,
            json,
        };
        if !json {
            report.print_heading();
        }
        report
    }

    pub fn add(&mut self, figures: Figures) {
        if !self.json {
            let numbers = match figures.kind {
                Kind::Latency { latency_us: Latency { min, median, mean, p99, p999, max } } => {
                    vec![min, median, mean, p99, p999, max]
                }
                Kind::Stream { messages_per_second, bytes_per_second, .. } => {
                    vec![messages_per_second / 1e6, bytes_per_second / 1e9]
                }
            };
            let numbers: String = numbers.iter().map(|number| format!(" {number:>10.3}")).collect();
            say!("{:>9} {:>10}{numbers}", size::display(figures.size.into()), figures.iterations);
        }
        self.results.push(figures);
    }

    pub fn set_idle(&mut self, idle: Idle) {
        if !self.json {
            let Idle { seconds, client_percent, server_percent } = idle;
            say!(
                "Over {seconds:.1} s the client used {client_percent:.3} % of a core, and the server {server_percent:.3} %."
            );
        }
        self.cpu = Some(idle);
    }

    pub fn finish(self) -> anyhow::Result<()> {
        if self.json { output::json(&self) } else { Ok(()) }
    }

    fn print_heading(&self) {
        let test = self.test.to_possible_value().expect("no test is skipped");
        let mut title = format!("{} on {}", test.get_name(), self.ia);
        if self.idle_connections > 0 {
            title += &format!(", with {} idle connections", self.idle_connections);
        }
        if self.test == Test::Idle {
            return say!("{title}");
        }
        title += if self.wait == Wait::Poll { ", polling" } else { ", blocking" };
        title += if self.touch { ", data written and read" } else { ", buffers untouched" };
        title += if self.allocated { ", allocated memory" } else { "" };
        title += match self.via {
            Via::Send => "",
            Via::WriteSend => ", by Write and Send",
            Via::Notify => ", by notified Write",
        };
        let (unit, columns): (_, &[&str]) = match self.test {
            test if test.is_stream() => ("", &["M msg/s", "GB/s"]),
            Test::ReadLatency => ("; µs per Read", &["min", "median", "mean", "99 %", "99.9 %", "max"]),
            _ => ("; µs one way", &["min", "median", "mean", "99 %", "99.9 %", "max"]),
        };
        let columns: String = columns.iter().map(|column| format!(" {column:>10}")).collect();
        say!("{title}{unit}\n{:>9} {:>10}{columns}", "size", "iterations");
    }
}

impl Figures {
    pub fn new(plan: &Plan, iterations: u64, elapsed: Duration, stamps: &[Instant]) -> Self {
        let seconds = elapsed.as_secs_f64();
        let kind = if plan.test.is_stream() {
            let messages_per_second = iterations as f64 / seconds;
            let bytes_per_second = messages_per_second * f64::from(plan.size);
            Kind::Stream {
                window: plan.window,
                signal_every: plan.signal_every,
                messages_per_second,
                bytes_per_second,
            }
        } else {
            Kind::Latency { latency_us: Latency::new(stamps, elapsed, plan.test) }
        };
        Self { size: plan.size, iterations, seconds, kind }
    }
}

impl Latency {
    /// There are at least two stamps.
    fn new(stamps: &[Instant], elapsed: Duration, test: Test) -> Self {
        let mut trips: Vec<_> = stamps.windows(2).map(|pair| pair[1] - pair[0]).collect();
        let count = trips.len();
        let legs = if test == Test::ReadLatency { 1.0 } else { 2.0 };
        if test != Test::ReadLatency {
            // A ping-pong is stamped after each post, so the last interval lacks the first post's time.
            trips[count - 1] += elapsed.saturating_sub(stamps[count] - stamps[0]);
        }
        trips.sort_unstable();
        let micros = |time: Duration| time.as_nanos() as f64 / 1000.0 / legs;
        let rank = |per_mille: usize| micros(trips[(count * per_mille).div_ceil(1000).max(1) - 1]);
        let mean = micros(elapsed) / count as f64;
        Self { min: rank(0), median: rank(500), mean, p99: rank(990), p999: rank(999), max: rank(1000) }
    }
}

/// The seconds of CPU time that this process's threads have used.
pub fn cpu_time() -> f64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is writable.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ping_pong_counts_half_of_each_trip_and_a_read_all_of_it() {
        // Trips of 2, 4, ... 2000 µs.
        let start = Instant::now();
        let stamps: Vec<_> = (0..=1000).map(|n| start + Duration::from_micros(n * (n + 1))).collect();
        let elapsed = stamps[1000] - start;
        let one_way = Latency { min: 1.0, median: 500.0, mean: 500.5, p99: 990.0, p999: 999.0, max: 1000.0 };
        assert_eq!(Latency::new(&stamps, elapsed, Test::SendLatency), one_way);
        assert_eq!(Latency::new(&stamps, elapsed, Test::ReadLatency).median, 1000.0);
    }
}
