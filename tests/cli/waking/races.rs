//! Two servers on one store, which are killed while events race timeouts and queues move.

use std::thread::sleep;
use std::time::Duration;

use indoc::indoc;
use serde_json::json;
use stipule_engine::Timestamp;

use super::project;
use super::queues::{ONE_AT_A_TIME, assert_took_turns};
use crate::serving::{ApiServer, run_body, run_path};
use crate::support::{Project, eventually, string};

const RUNS: usize = 24;

/// The servers are killed in turn, each time that this many more requests have been sent.
const REQUESTS_PER_KILL: usize = 8;

const REPLY_OR_REMIND: &str = indoc! {"
    steps:
      reply:
        wait: {event: replied, key: '${{ input.text }}'}
        timeout: 4s
        on_error: continue
      thank:
        skill: echo
        with: {text: 'thank ${{ input.text }}.'}
        when: steps.reply.status == 'succeeded'
      remind:
        skill: echo
        with: {text: 'remind ${{ input.text }}.'}
        when: steps.reply.status == 'failed'
"};

struct TwoServers<'a> {
    project: &'a Project,
    servers: [ApiServer; 2],
}

impl<'a> TwoServers<'a> {
    fn start(project: &'a Project) -> Self {
        Self {
            project,
            servers: [ApiServer::new(project, ""), ApiServer::new(project, "")],
        }
    }

    /// Returns the server that gets the request with this number.
    fn server_for(&self, request: usize) -> &ApiServer {
        &self.servers[request % 2]
    }

    /// Now and then, kills the server that has just answered a request, and starts another.
    fn maybe_kill_after(&mut self, request: usize) {
        let round = request / REQUESTS_PER_KILL;
        if request % REQUESTS_PER_KILL == 4 + round % 2 {
            self.server_for(request).process.signal("KILL");
            self.servers[request % 2] = ApiServer::new(self.project, "");
        }
    }
}

/// Returns the time in the form of a run's `expires_at`, which sorts as text.
fn time_in(delay: Duration) -> String {
    Timestamp::now().after(delay).to_string()
}

/// Sends each run its event close to its deadline, and asserts that exactly one of the two counts.
pub(crate) fn race_events_with_timeouts(project: &Project) {
    project.write_workflow("flow", REPLY_OR_REMIND);
    let mut servers = TwoServers::start(project);

    let mut runs = Vec::new();
    for number in 0..RUNS {
        let body = run_body("flow", &number.to_string());
        let run = servers.server_for(number).post("/api/runs?wait=true", body);
        runs.push(run.expect_status(200));
        sleep(Duration::from_millis(60));
    }

    // The first events are early, and the last are late.
    let mut outcomes = Vec::new();
    for (number, run) in runs.iter().enumerate() {
        let deadline = string(&run["waiting"][0]["expires_at"]);
        let lead = Duration::from_millis(200_u64.saturating_sub(10 * number as u64));
        eventually(|| time_in(lead).as_str() >= deadline);

        let is_late = time_in(Duration::ZERO).as_str() > deadline;
        let event = json!({"event": "replied", "key": number});
        let sent = servers.server_for(number).post("/api/events", event);
        sent.expect_status(202);
        let is_in_time = time_in(Duration::ZERO).as_str() < deadline;

        outcomes.push((is_in_time, is_late));
        servers.maybe_kill_after(number);
    }

    for (number, (is_in_time, is_late)) in outcomes.into_iter().enumerate() {
        let server = servers.server_for(number);
        let path = run_path(&runs[number]);
        server.wait_for_status(&path, "succeeded");

        let run = server.get(&path).expect_status(200);
        let has_event_won = run["steps"]["reply"]["status"] == "succeeded";
        let was_thanked = project.model.count(&format!("thank {number}.")) > 0;
        let was_reminded = project.model.count(&format!("remind {number}.")) > 0;
        assert_eq!(was_thanked, has_event_won, "{run}");
        assert_eq!(was_reminded, !has_event_won, "{run}");
        assert!(has_event_won || !is_in_time, "{run}");
        assert!(!has_event_won || !is_late, "{run}");
    }
}

/// Starts runs of one key on both servers, and asserts that they go one after another.
pub(crate) fn queue_through_crashes(project: &Project) {
    project.write_workflow("flow", ONE_AT_A_TIME);
    let mut servers = TwoServers::start(project);

    let texts: Vec<_> = (0..RUNS).map(|number| number.to_string()).collect();
    for (number, text) in texts.iter().enumerate() {
        let started = servers
            .server_for(number)
            .post("/api/runs", run_body("flow", text));
        started.expect_status(202);
        servers.maybe_kill_after(number);
    }

    let server = servers.server_for(0);
    eventually(|| server.list("/api/runs?status=succeeded").len() == RUNS);
    assert_took_turns(project, &texts);
}

#[test]
fn an_event_that_races_a_timeout_has_one_outcome() {
    race_events_with_timeouts(&project());
}

#[test]
fn runs_of_one_key_never_overlap() {
    queue_through_crashes(&project());
}
