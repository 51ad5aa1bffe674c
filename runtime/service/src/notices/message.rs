//! Words a stored notice for its receivers.

use serde_json::{Value, json};
use stipule_engine::store::{Notice, NoticeKind, NoticeTopic, OutboxRow};
use stipule_webhooks::Message;

/// Returns the message for a row. `server_url` has no slash at its end.
pub(super) fn compose(row: &OutboxRow, server_url: &str) -> Message {
    // The link opens a page of the web UI. It has no token, and so can decide nothing.
    let link = match &row.notice.topic {
        NoticeTopic::Run { run, .. } => format!("{server_url}/#/runs/{run}"),
        NoticeTopic::Rollout { skill, .. } => format!("{server_url}/#/rollouts/{skill}"),
    };
    let mut data = ids_of(&row.notice.topic);
    data["link"] = link.as_str().into();

    Message {
        id: id_of(row),
        body: json!({"type": row.notice.kind, "timestamp": row.created_at, "data": data}),
        text: sentence(&row.notice),
        link,
    }
}

/// Returns the id that receivers see.
pub(super) fn id_of(row: &OutboxRow) -> String {
    format!("msg_{}", row.id)
}

/// Returns the ids of what a notice is about.
pub(super) fn ids_of(topic: &NoticeTopic) -> Value {
    match topic {
        NoticeTopic::Run {
            run,
            workflow,
            step,
        } => json!({"run": run, "workflow": workflow, "step": step}),
        NoticeTopic::Rollout {
            rollout,
            skill,
            candidate,
            stable,
            model,
        } => {
            let mut ids = json!({
                "skill": skill,
                "rollout": rollout,
                "candidate": candidate,
                "stable": stable,
            });
            if let Some(model) = model {
                ids["model"] = model.as_str().into();
            }
            ids
        }
    }
}

fn sentence(notice: &Notice) -> String {
    let subject = match &notice.topic {
        NoticeTopic::Run {
            run,
            workflow,
            step: Some(step),
        } => format!("Step `{step}` of run `{run}` of `{workflow}`"),
        NoticeTopic::Run { run, workflow, .. } => format!("Run `{run}` of `{workflow}`"),
        NoticeTopic::Rollout {
            skill,
            candidate,
            stable,
            model,
            ..
        } => match model {
            Some(model) if candidate == stable => format!("The model `{model}` for `{skill}`"),
            Some(model) => format!("Version {candidate} of `{skill}` on the model `{model}`"),
            None => format!("Version {candidate} of `{skill}`"),
        },
    };
    let predicate = match notice.kind {
        NoticeKind::Approval => "waits for approval",
        NoticeKind::InDoubt => "has a write in doubt, which somebody must resolve",
        NoticeKind::RunFailed => "has failed",
        NoticeKind::RunSucceeded => "has succeeded",
        NoticeKind::Rollback => "has been rolled back",
    };
    format!("{subject} {predicate}.")
}
