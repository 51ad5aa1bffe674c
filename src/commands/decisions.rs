//! `stipule decisions`

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::time::Duration;

use stipule::{DecisionFilter, Error, Result};

use super::Context;
use crate::exit::Exit;
use crate::view::{self, counted};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Only those of this skill, or of this version of it
    #[arg(long, value_name = "ID[@VERSION]")]
    skill: Option<String>,
    /// Only those of which this expression holds, such as "arm == 'canary' and run_input.customer
    /// == 'acme'"
    #[arg(long = "where", value_name = "EXPR")]
    condition: Option<String>,
    /// Only those of the last while, such as `90m` or `7d`
    #[arg(long, value_name = "DURATION", value_parser = super::duration)]
    since: Option<Duration>,
    /// At most this many, newest first
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
}

pub(super) async fn execute(
    Args {
        skill,
        condition,
        since,
        limit,
    }: Args,
    context: &Context,
) -> Result<Exit> {
    let (project, filter) = (
        context.project()?,
        DecisionFilter {
            skill,
            condition,
            since,
            limit,
        },
    );
    let (mut list, mut count, mut runs) = (context.out.list("No decisions."), 0, HashSet::new());
    let listed = project.decisions(&filter, |traced| {
        list.push(&traced, || view::why::row(&traced));
        count += 1;
        runs.insert(
            traced
                .decision
                .shadow_of
                .as_ref()
                .unwrap_or(&traced.decision.run)
                .clone(),
        );
        if context.out.is_closed() {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    });
    let listed = listed.await;
    list.finish(listed)?;
    if let Some(typed) = filter.skill.as_deref().filter(|_| count == 0)
        && let Err(Error::Usage { message, help }) = project.skill(typed).await
    {
        context.out.warning(
            &[message]
                .into_iter()
                .chain(help)
                .collect::<Vec<_>>()
                .join("; "),
        );
    } else if count > 1 && !context.out.is_json() && !context.out.is_closed() {
        context.out.note(&format!(
            "{} in {}.",
            counted(count, "decision"),
            counted(runs.len(), "run")
        ));
    }
    Ok(Exit::Done)
}
