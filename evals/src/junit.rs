//! Writes a report as JUnit XML, which CI servers read.

use crate::metrics::Metric;
use crate::report::EvalReport;

/// One `<testcase>` element.
struct TestCase<'a> {
    name: &'a str,
    seconds: f64,
    /// The reasons why the test failed, one on a line. It is empty if the test passed.
    failure: String,
}

impl EvalReport {
    /// Returns the report as JUnit XML.
    ///
    /// Each case is a test. So is each missed threshold, except that of the pass rate, which the
    /// cases already show.
    pub fn junit(&self) -> String {
        let skill = escape(&format!("{}@{}", self.skill.id, self.skill.version));
        let tests = self.test_cases();
        let failures = tests.iter().filter(|test| !test.failure.is_empty()).count();
        let counts = format!("tests=\"{}\" failures=\"{failures}\"", tests.len());

        let mut xml = "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n".to_owned();
        xml += &format!("<testsuites {counts}>\n");
        xml += &format!("  <testsuite name=\"{skill}\" {counts}>\n");
        for test in &tests {
            xml += &format!("    {}\n", test.to_xml(&skill));
        }
        xml += "  </testsuite>\n";
        xml += "</testsuites>\n";
        xml
    }

    fn test_cases(&self) -> Vec<TestCase<'_>> {
        let mut tests = Vec::new();

        for case in &self.cases {
            let failures: Vec<_> = case.failures.iter().map(String::as_str).collect();
            tests.push(TestCase {
                name: &case.name,
                seconds: case.seconds,
                failure: failures.join("\n"),
            });
        }
        for threshold in &self.thresholds {
            if !threshold.met && threshold.metric != Metric::PassRate {
                tests.push(TestCase {
                    name: "threshold",
                    seconds: 0.0,
                    failure: self.describe_shortfall(threshold),
                });
            }
        }
        tests
    }
}

impl TestCase<'_> {
    /// Returns the element. `class_name` is escaped already.
    fn to_xml(&self, class_name: &str) -> String {
        let name = escape(self.name);
        let seconds = self.seconds;
        let failure = escape(&self.failure);

        let mut xml =
            format!("<testcase classname=\"{class_name}\" name=\"{name}\" time=\"{seconds:.3}\">");
        if let Some(first_line) = failure.lines().next() {
            xml += &format!("<failure message=\"{first_line}\">{failure}</failure>");
        }
        xml + "</testcase>"
    }
}

/// Escapes text for XML, and replaces the characters that XML cannot hold even as references.
fn escape(text: &str) -> String {
    text.replace(is_forbidden, "\u{fffd}")
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}

fn is_forbidden(character: char) -> bool {
    match character {
        '\n' => false,
        '\u{fffe}' | '\u{ffff}' => true,
        _ => character.is_control(),
    }
}
