//! Writes a report as JUnit XML, which CI servers read.

use crate::metrics::Metric;
use crate::models::ByModel;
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
        document(&[(self.skill_name(), self.test_cases())])
    }

    fn skill_name(&self) -> String {
        format!("{}@{}", self.skill.id, self.skill.version)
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

impl ByModel<EvalReport> {
    /// Returns the reports as JUnit XML, with a test suite for each model.
    pub fn junit(&self) -> String {
        let mut suites = Vec::new();
        for (model, report) in &self.models {
            let name = format!("{} on {model}", report.skill_name());
            suites.push((name, report.test_cases()));
        }
        document(&suites)
    }
}

/// Returns the XML of some test suites, each of which comes with its name.
fn document(suites: &[(String, Vec<TestCase<'_>>)]) -> String {
    let all_tests: Vec<_> = suites.iter().flat_map(|(_, tests)| tests).collect();

    let mut xml = "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n".to_owned();
    xml += &format!("<testsuites {}>\n", counts(&all_tests));
    for (name, tests) in suites {
        let name = escape(name);
        let tests: Vec<_> = tests.iter().collect();
        xml += &format!("  <testsuite name=\"{name}\" {}>\n", counts(&tests));
        for test in tests {
            xml += &format!("    {}\n", test.to_xml(&name));
        }
        xml += "  </testsuite>\n";
    }
    xml + "</testsuites>\n"
}

/// Returns the attributes that count some tests.
fn counts(tests: &[&TestCase<'_>]) -> String {
    let failures = tests.iter().filter(|test| !test.failure.is_empty()).count();
    format!("tests=\"{}\" failures=\"{failures}\"", tests.len())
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
pub fn escape(text: &str) -> String {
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
