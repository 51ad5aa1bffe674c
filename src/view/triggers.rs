//! `.autotrigger`, in words.

use stipule::prompts::atskills::{Trigger, Triggers};

use super::{BOLD, DIM, RED, counted, inert, styled};

pub(crate) fn account(triggers: &Triggers) -> String {
    if triggers.lines.is_empty() {
        return "No skill is resident. `stipule atskills install ADDRESS` makes one so.".to_owned();
    }
    let line = |Trigger {
                    line,
                    loads,
                    tokens,
                    error,
                    ..
                }: &Trigger| {
        let effect = match loads.len() {
            0 if line.starts_with('!') => "leaves out".to_owned(),
            0 => "loads nothing".to_owned(),
            count => format!("{}, {tokens} tokens", counted(count, "skill")),
        };
        let loaded: String = loads
            .iter()
            .map(|address| format!("\n  {}", inert(address)))
            .collect();
        let error = error
            .as_ref()
            .map(|why| format!("\n  {}: {}", styled(RED, "fails"), inert(why)))
            .unwrap_or_default();
        format!(
            "{}  {}{loaded}{error}\n",
            styled(BOLD, inert(line)),
            styled(DIM, effect)
        )
    };
    format!(
        "{}\n{}",
        triggers.lines.iter().map(line).collect::<String>(),
        total(triggers)
    )
}

pub(super) fn total(triggers: &Triggers) -> String {
    format!(
        "{} resident, about {} tokens in every prompt.",
        counted(triggers.residents.len(), "skill"),
        stipule::prompts::tokens(&triggers.block())
    )
}
