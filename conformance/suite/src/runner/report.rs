//! Results as text, JSON and JUnit XML.

use super::process::{Finished, Verdict};
use crate::case::{Case, Deviation, Level, spelling};
use clap::ValueEnum;
use serde_json::json;
use std::time::Duration;

/// The outcome of a whole run.
pub struct Report<'a> {
    pub ia: &'a str,
    /// The provider's name and declared deviations.
    pub about: Finished,
    pub results: Vec<(Case, Finished)>,
    pub time: Duration,
}

/// What is printed as one case ends.
pub fn progress(done: usize, total: usize, case: &Case, finished: &Finished) -> String {
    let word = match finished.verdict {
        Verdict::Passed => "ok  ",
        Verdict::Failed => "FAIL",
        Verdict::Skipped => "skip",
    };
    let (name, level) = (case.name(), spelling(&case.level));
    let mut text = format!("{word} [{done:3}/{total}] {name} ({level}: {})\n", case.rules);
    let deviations = finished.deviations.iter().map(|name| format!("declared deviation: {name}"));
    let output = finished.output.lines().filter(|_| finished.verdict == Verdict::Failed);
    let output: Vec<_> = output.map(|line| format!("| {line}")).collect();
    let last_output = output[output.len().saturating_sub(10)..].iter().cloned();
    for line in finished.message.lines().map(str::to_owned).chain(deviations).chain(last_output) {
        text += &format!("{:15}{line}\n", "");
    }
    text
}

impl Report<'_> {
    /// How many cases of `level`, or of any level, ended with `verdict`.
    pub fn count(&self, level: Option<Level>, verdict: Verdict) -> usize {
        let of_level = self.results.iter().filter(|(case, _)| level.is_none_or(|level| case.level == level));
        of_level.filter(|(_, finished)| finished.verdict == verdict).count()
    }

    /// The end of the text report. Its last line is the totals.
    pub fn summary(&self) -> String {
        let mut text = String::new();
        for name in &self.about.deviations {
            let help = Deviation::from_str(name, false).ok().and_then(|known| known.to_possible_value());
            let help = help.and_then(|value| value.get_help().map(ToString::to_string));
            let help = help.as_deref().unwrap_or("Unknown to this suite, so it excuses nothing");
            text += &format!("\nDeclared deviation {name}: {help}\n");
            text.extend(self.cases_that_met(name).iter().map(|case| format!("  seen in {case}\n")));
        }
        text.push('\n');
        for &level in Level::value_variants() {
            text += &format!("{:<9} {}\n", spelling(&level) + ":", self.totals(Some(level)));
        }
        text + &self.totals(None) + "\n"
    }

    pub fn json(&self) -> String {
        let case = |(case, finished): &(Case, Finished)| {
            json!({
                "name": case.name(),
                "level": spelling(&case.level),
                "rules": case.rules().collect::<Vec<_>>(),
                "result": match finished.verdict {
                    Verdict::Passed => "passed",
                    Verdict::Failed => "failed",
                    Verdict::Skipped => "skipped",
                },
                "message": finished.message,
                "deviations": finished.deviations,
                "output": finished.output,
                "seconds": finished.time.as_secs_f64(),
            })
        };
        let report = json!({
            "ia": self.ia,
            "provider": self.about.provider,
            "deviations": self.about.deviations,
            "passed": self.count(None, Verdict::Passed),
            "failed": self.count(None, Verdict::Failed),
            "skipped": self.count(None, Verdict::Skipped),
            "seconds": self.time.as_secs_f64(),
            "cases": self.results.iter().map(case).collect::<Vec<_>>(),
        });
        format!("{report:#}\n")
    }

    /// One test suite for each level.
    pub fn junit(&self) -> String {
        let mut xml = String::from("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n");
        xml += &format!("<testsuites name=\"{}\">\n", escape(self.ia));
        for &level in Level::value_variants() {
            let cases: Vec<_> = self.results.iter().filter(|(case, _)| case.level == level).collect();
            let class = escape(&format!("{}.{}", self.ia, spelling(&level)));
            xml += &format!(
                "  <testsuite name=\"{class}\" tests=\"{}\" failures=\"{}\" skipped=\"{}\">\n",
                cases.len(),
                self.count(Some(level), Verdict::Failed),
                self.count(Some(level), Verdict::Skipped),
            );
            xml.extend(cases.iter().map(|(case, finished)| junit_case(&class, case, finished)));
            xml += "  </testsuite>\n";
        }
        xml + "</testsuites>\n"
    }

    fn totals(&self, level: Option<Level>) -> String {
        let [passed, failed, skipped] =
            [Verdict::Passed, Verdict::Failed, Verdict::Skipped].map(|verdict| self.count(level, verdict));
        format!("{passed} passed, {failed} failed, {skipped} skipped")
    }

    fn cases_that_met(&self, deviation: &String) -> Vec<String> {
        let met = self.results.iter().filter(|(_, finished)| finished.deviations.contains(deviation));
        met.map(|(case, _)| case.name()).collect()
    }
}

fn junit_case(class: &str, case: &Case, finished: &Finished) -> String {
    let (name, time) = (case.name(), finished.time.as_secs_f64());
    let mut xml = format!(
        "    <testcase classname=\"{class}\" name=\"{name}\" time=\"{time:.3}\">\n      <properties>"
    );
    let rules = case.rules().map(|rule| ("rule", rule));
    for (key, value) in rules.chain(finished.deviations.iter().map(|name| ("deviation", name.as_str()))) {
        xml += &format!("<property name=\"{key}\" value=\"{}\"/>", escape(value));
    }
    xml += "</properties>\n";
    let (message, output) = (escape(&finished.message), escape(&finished.output));
    match finished.verdict {
        Verdict::Passed => {}
        Verdict::Failed => xml += &format!("      <failure message=\"{message}\">{output}</failure>\n"),
        Verdict::Skipped => xml += &format!("      <skipped message=\"{message}\"/>\n"),
    }
    xml + "    </testcase>\n"
}

fn escape(text: &str) -> String {
    let escape = |c: char| match c {
        '&' | '<' | '>' | '"' | '\n' | '\t' => format!("&#{};", u32::from(c)),
        // XML 1.0 has no way to write the other control characters.
        _ if c.is_control() => char::REPLACEMENT_CHARACTER.into(),
        _ => c.into(),
    };
    text.chars().map(escape).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report() -> Report<'static> {
        let case = |path, level| Case { path, level, rules: "EP-1 EP-2", body: || Ok(()) };
        let ended =
            |verdict, message: &str| Finished { verdict, message: message.into(), ..Finished::default() };
        let deviations = vec!["private-data-56".to_owned(), "home-made".to_owned()];
        let deviant = Finished { deviations: deviations[..1].to_vec(), ..ended(Verdict::Passed, "") };
        let results = vec![
            (case("ep::good", Level::Required), deviant),
            (case("ep::bad", Level::Ruling), ended(Verdict::Failed, "1 < \"2\"\n\u{7}")),
            (case("ep::absent", Level::Optional), ended(Verdict::Skipped, "no SRQ")),
        ];
        Report {
            ia: "ia",
            about: Finished { deviations, ..Finished::default() },
            results,
            time: Duration::ZERO,
        }
    }

    #[test]
    fn text_names_each_deviation_and_ends_with_the_totals() {
        let text = report().summary();
        assert!(text.contains("private-data-56: A connection request") && text.contains("seen in ep.good"));
        assert!(text.contains("home-made: Unknown to this suite"));
        assert!(text.ends_with("ruling:   0 passed, 1 failed, 0 skipped\n1 passed, 1 failed, 1 skipped\n"));
    }

    #[test]
    fn json_holds_every_case() {
        let json: serde_json::Value = serde_json::from_str(&report().json()).unwrap();
        assert_eq!((&json["failed"], &json["cases"][2]["result"]), (&json!(1), &json!("skipped")));
        assert_eq!(json["cases"][0]["rules"], json!(["EP-1", "EP-2"]));
    }

    #[test]
    fn junit_escapes_what_a_provider_prints() {
        let xml = report().junit();
        assert!(xml.contains("<testsuite name=\"ia.ruling\" tests=\"1\" failures=\"1\" skipped=\"0\">"));
        assert!(xml.contains("<failure message=\"1 &#60; &#34;2&#34;&#10;\u{fffd}\">"));
    }
}
