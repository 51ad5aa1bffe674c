//! `stipule report`, which sums up the cost, the speed and the scores of past decisions.

use stipule_service::{GroupBy, Moment, ReportQuery};
use stipule_workspace::{Error, Result};

use super::context::Context;
use crate::exit::Exit;
use crate::view;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The start of the period, such as `90m`, `30d` or `2026-01-31` [default: 7d]
    #[arg(long, value_name = "TIME")]
    since: Option<Moment>,
    /// The end of the period [default: now]
    #[arg(long, value_name = "TIME")]
    until: Option<Moment>,
    /// Group by any of skill, version, model, workflow, arm and day [default: skill,version,model]
    #[arg(long, value_name = "KEYS", value_delimiter = ',')]
    by: Vec<GroupBy>,
    /// Print the rows as CSV
    #[arg(long)]
    csv: bool,
}

pub(super) async fn execute(args: Args, context: &Context) -> Result<Exit> {
    let out = &context.out;
    if args.csv && out.is_json() {
        return Err(Error::invalid_input(
            "give `--csv` or `--json`, but not both",
        ));
    }

    let query = ReportQuery {
        since: args.since,
        until: args.until,
        by: args.by,
    };
    let report = context.project()?.reports().report(&query).await?;

    if args.csv {
        out.text(&view::report::csv(&report));
    } else {
        out.result(&report.rows, || view::report::text(&report));
    }
    Ok(Exit::Done)
}
