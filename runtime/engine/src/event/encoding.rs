//! The JSON form in which a store keeps the events of one commit.
//!
//! An entry is a list of `[time, path, fact]`. A step's output is usually just what its model has
//! said in the event before. Such a success is stored as null, so that the text is stored once.

use serde::Serializer;
use serde::de::Error;
use serde_json::Value;
use stipule_source::json;

use super::{Event, Fact};
use crate::{Path, Timestamp};

const INITIAL_ENTRY_BYTES: usize = 1024;

/// Encodes the events of one commit.
pub fn encode(events: &[Event]) -> serde_json::Result<String> {
    let rows = events.iter().enumerate().map(|(index, event)| {
        let previous = events[..index].last();
        (event.at.0, &event.path, fact_to_store(event, previous))
    });

    let mut bytes = Vec::with_capacity(INITIAL_ENTRY_BYTES);
    serde_json::Serializer::new(&mut bytes).collect_seq(rows)?;
    String::from_utf8(bytes).map_err(Error::custom)
}

/// Decodes the events of one commit.
pub fn decode(entry: &str) -> serde_json::Result<Vec<Event>> {
    let rows: Vec<(u64, Path, Option<Fact>)> = json::parse_trusted(entry)?;

    let mut events = Vec::new();
    for (at, path, stored_fact) in rows {
        let fact = match stored_fact {
            Some(fact) => fact,
            None => match reply_as_json(events.last()) {
                Some(output) => Fact::Succeeded(output),
                None => return Err(Error::custom("an output is missing")),
            },
        };
        events.push(Event {
            at: Timestamp(at),
            path,
            fact,
        });
    }
    Ok(events)
}

/// Returns the event's fact, unless it can be recovered from the previous event.
fn fact_to_store<'e>(event: &'e Event, previous: Option<&Event>) -> Option<&'e Fact> {
    match &event.fact {
        Fact::Succeeded(output) if reply_as_json(previous).as_ref() == Some(output) => None,
        fact => Some(fact),
    }
}

/// Parses the text of a model's reply, if the event is one. Stored entries depend on exactly how
/// this reads a text, so it repairs nothing.
fn reply_as_json(event: Option<&Event>) -> Option<Value> {
    match &event?.fact {
        Fact::TurnAnswered { reply, .. } => json::parse_unrepaired(&reply.text),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::gateway::Reply;

    #[test]
    fn a_stored_output_reads_back_as_the_run_saw_it() {
        let reply = Reply {
            text: "12345678901234567890123".to_owned(),
            ..Reply::default()
        };
        let answered = json!({"turn_answered": {"reply": reply}});
        let entry = json!([[1, "a", answered], [1, "a", null]]);

        let events = decode(&entry.to_string()).unwrap();

        assert!(matches!(&events[1].fact, Fact::Succeeded(output) if output.is_f64()));
    }
}
