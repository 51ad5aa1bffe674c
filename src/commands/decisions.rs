//! `stipule decisions`, which lists decisions across runs.

use std::collections::HashSet;
use std::ops::ControlFlow;

use stipule_contracts::SkillRef;
use stipule_engine::store::decisions::ScoreRange;
use stipule_plan::Arm;
use stipule_service::{
    DecisionFilter, ListedDecision, Moment, Services, parse_arm, parse_score_range,
};
use stipule_workspace::{ErrorKind, Result, parse_reference};

use super::arguments::where_condition;
use super::context::Context;
use crate::exit::Exit;
use crate::view::{self, counted};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// List only the decisions of this skill or version
    #[arg(long, value_name = "ID[@VERSION]")]
    skill: Option<String>,
    /// List only the decisions in runs of this workflow
    #[arg(long, value_name = "NAME")]
    workflow: Option<String>,
    /// List only the decisions that this model answered
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// List only the decisions of this arm, such as `canary` or `shadow`
    #[arg(long, value_parser = parse_arm)]
    arm: Option<Arm>,
    /// List only the decisions with this score, such as `correct=0` or `correct=0..0.5`
    #[arg(long, value_name = "METRIC[=RANGE]", value_parser = parse_score_range)]
    score: Option<ScoreRange>,
    /// List only the decisions that match this expression, such as "arm == 'canary'"
    #[arg(long = "where", value_name = "EXPR")]
    condition: Option<String>,
    /// List only the decisions made since this time, such as `90m`, `7d` or `2026-01-31`
    #[arg(long, value_name = "TIME")]
    since: Option<Moment>,
    /// List only the decisions made until this time
    #[arg(long, value_name = "TIME")]
    until: Option<Moment>,
    /// List at most this many decisions, newest first
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
}

pub(super) async fn execute(args: Args, context: &Context) -> Result<Exit> {
    let services = context.project()?;
    let filter = DecisionFilter {
        skill: args.skill.as_deref().map(parse_reference).transpose()?,
        condition: args.condition.map(where_condition),
        workflow: args.workflow,
        model: args.model,
        arm: args.arm,
        score: args.score,
        since: args.since,
        until: args.until,
        limit: args.limit,
        ..DecisionFilter::default()
    };

    let out = &context.out;
    let mut list = out.list("No decisions.");
    let mut count = 0;
    let mut runs = HashSet::new();
    let print = |listed: ListedDecision<'_>| {
        list.push(&listed, || view::why::row(&listed));
        count += 1;

        // A shadow counts as a part of the run that it shadows.
        let decision = listed.decision;
        runs.insert(decision.shadow_of.as_ref().unwrap_or(&decision.run).clone());
        if out.is_closed() {
            return ControlFlow::Break(());
        }
        ControlFlow::Continue(())
    };
    let result = services.decisions().list(&filter, print).await;
    list.finish(result)?;

    if count == 0
        && let Some(skill) = &filter.skill
    {
        warn_if_unknown(skill, &services, context).await;
    } else if count > 1 && !out.is_json() && !out.is_closed() {
        out.note(&format!(
            "{} in {}.",
            counted(count, "decision"),
            counted(runs.len(), "run")
        ));
    }
    Ok(Exit::Done)
}

/// An empty list may be due to a mistyped id.
async fn warn_if_unknown(skill: &SkillRef, services: &Services, context: &Context) {
    if let Err(error) = services.skills().show(skill).await
        && error.kind() == ErrorKind::NotFound
    {
        match error.help() {
            Some(help) => context.out.warning(&format!("{error}; {help}")),
            None => context.out.warning(error.message()),
        }
    }
}
