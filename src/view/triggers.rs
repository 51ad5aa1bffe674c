//! Renders the lines of `.autotrigger`, with the skills that each makes resident.

use stipule_prompts::atskills::{Trigger, Triggers};

use super::style::{BOLD, DIM, RED, styled};
use super::text::escape_controls;
use super::units::counted;

/// Renders each line with what it loads, and then the total.
pub(crate) fn render(triggers: &Triggers) -> String {
    if triggers.lines.is_empty() {
        return "No skill is resident. Add one with `stipule atskills install ADDRESS`.".to_owned();
    }
    let lines: String = triggers.lines.iter().map(render_trigger).collect();
    format!("{lines}\n{}", total(triggers))
}

fn render_trigger(trigger: &Trigger) -> String {
    let effect = match trigger.loads.len() {
        0 if trigger.line.starts_with('!') => "leaves out".to_owned(),
        0 => "loads nothing".to_owned(),
        count => format!("{}, {} tokens", counted(count, "skill"), trigger.tokens),
    };

    let line = styled(BOLD, escape_controls(&trigger.line));
    let mut text = format!("{line}  {}\n", styled(DIM, effect));
    for address in &trigger.loads {
        text += &format!("  {}\n", escape_controls(address));
    }
    if let Some(error) = &trigger.error {
        text += &format!("  {}: {}\n", styled(RED, "fails"), escape_controls(error));
    }
    text
}

/// Says how many skills are resident, and what they add to a prompt.
pub(super) fn total(triggers: &Triggers) -> String {
    let skills = counted(triggers.residents.len(), "skill");
    let tokens = stipule_prompts::estimate_tokens(&triggers.block());
    format!("{skills} resident, about {tokens} tokens in every prompt.")
}
