//! Reads the `schedule` of a trigger.

use stipule_source::yaml::{Fields, Node, Read};
use stipule_source::{Report, suggest};
use stipule_triggers::{CronLine, Schedule, Zone};

/// Reads `{cron, timezone}`, or a cron line on its own.
pub(super) fn read(node: &Node, report: &Report) -> Option<Schedule> {
    if node.text().is_ok() {
        return Some(Schedule {
            line: report.keep(read_line(node))?,
            zone: Zone::UTC,
        });
    }

    Fields::read(node, "`schedule`", report, |fields| {
        let line = fields.required("cron", read_line);
        let zone = fields.optional("timezone", read_zone);
        Some(Schedule {
            line: line?,
            zone: zone.unwrap_or(Zone::UTC),
        })
    })
}

fn read_line(node: &Node) -> Read<CronLine> {
    CronLine::parse(node.text()?).map_err(|error| node.invalid(error.message).help(error.help))
}

fn read_zone(node: &Node) -> Read<Zone> {
    let typed = node.text()?;
    if let Some(zone) = Zone::named(typed) {
        return Ok(zone);
    }

    let names = Zone::all_names();
    let city = format!("/{}", typed.trim().replace(' ', "_").to_lowercase());
    let mut meant = names
        .iter()
        .find(|name| name.to_lowercase().ends_with(&city));
    if meant.is_none() && typed.contains('/') {
        meant = suggest::closest(typed, &names);
    }

    let help = match meant {
        Some(name) => format!("did you mean `{name}`?"),
        None => "write an IANA name, such as `Europe/Berlin`, `America/New_York` or `UTC`".into(),
    };
    Err(node.expected("a time zone").help(help))
}
