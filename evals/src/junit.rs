//! A report as CI servers read it.

use crate::{CaseResult, EvalReport};

impl EvalReport {
    /// Each case is a test. So is a missed threshold, but for the pass rate, which the cases
    /// already show.
    pub fn junit(&self) -> String {
        let skill = escaped(&format!("{}@{}", self.skill.id, self.skill.version));
        let of_case = |case: &CaseResult| {
            (
                case.name.clone(),
                case.seconds,
                case.failures.iter().cloned().collect::<Vec<_>>().join("\n"),
            )
        };
        let missed = self
            .shortfalls()
            .filter(|shortfall| !shortfall.starts_with(crate::Metric::PassRate.name()));
        let tests: Vec<_> = self
            .cases
            .iter()
            .map(of_case)
            .chain(missed.map(|why| ("threshold".to_owned(), 0.0, why)))
            .collect();
        let element = |(name, seconds, why): &(String, f64, String)| {
            let (name, why) = (escaped(name), escaped(why));
            let failure = why
                .lines()
                .next()
                .map(|first| format!("<failure message=\"{first}\">{why}</failure>"));
            let failure = failure.unwrap_or_default();
            format!(
                "    <testcase classname=\"{skill}\" name=\"{name}\" time=\"{seconds:.3}\">{failure}</testcase>\n"
            )
        };
        let failures = tests.iter().filter(|(.., why)| !why.is_empty()).count();
        let counts = format!("tests=\"{}\" failures=\"{failures}\"", tests.len());
        format!(
            "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites {counts}>\n  <testsuite name=\"{skill}\" {counts}>\n{}  </testsuite>\n</testsuites>\n",
            tests.iter().map(element).collect::<String>()
        )
    }
}

/// XML cannot hold most control characters, even as references.
fn escaped(text: &str) -> String {
    let is_forbidden =
        |c: char| (c.is_control() && c != '\n') || matches!(c, '\u{fffe}' | '\u{ffff}');
    let text = text.replace(is_forbidden, "\u{fffd}").replace('&', "&amp;");
    text.replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}
