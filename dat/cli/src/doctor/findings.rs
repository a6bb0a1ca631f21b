//! What the checks found.

use serde::Serialize;

use crate::fault::{Fault, Kind};

#[derive(Default, Serialize)]
pub struct Findings {
    pub errors: usize,
    warnings: usize,
    findings: Vec<Finding>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Ok,
    /// Programs run, but slower or with fewer choices.
    Warning,
    Error,
}

#[derive(Serialize)]
struct Finding {
    level: Level,
    check: &'static str,
    kind: Option<Kind>,
    message: String,
    cure: Option<String>,
}

impl Findings {
    pub fn ok(&mut self, check: &'static str, message: impl Into<String>) {
        self.findings.push(Finding {
            level: Level::Ok,
            check,
            kind: None,
            message: message.into(),
            cure: None,
        });
    }

    pub fn add(&mut self, level: Level, check: &'static str, fault: Fault) {
        self.errors += usize::from(level == Level::Error);
        self.warnings += usize::from(level == Level::Warning);
        self.findings.push(Finding {
            level,
            check,
            kind: Some(fault.kind),
            message: fault.cause,
            cure: Some(fault.cure),
        });
    }

    pub fn print(&self) {
        for (index, Finding { level, check, message, cure, .. }) in self.findings.iter().enumerate() {
            let level = match level {
                Level::Ok => "ok",
                Level::Warning => "warning",
                Level::Error => "ERROR",
            };
            say!("{level:8}{check:11}{message}");
            // Neighbours with one cure share it.
            let next_cure = self.findings.get(index + 1).and_then(|next| next.cure.as_ref());
            if let Some(cure) = cure.as_ref().filter(|&cure| Some(cure) != next_cure) {
                say!("{:19}cure: {cure}", "");
            }
        }
        let counted = |count, noun| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
        say!("\n{}, {}.", counted(self.errors, "error"), counted(self.warnings, "warning"));
    }
}
