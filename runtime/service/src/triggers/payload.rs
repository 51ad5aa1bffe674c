//! What a stored firing holds, so that any process can finish it.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stipule_contracts::file::FileRef;
use stipule_engine::Timestamp;
use stipule_triggers::{UnixSeconds, Zone};

/// The payload of a firing. It is a part of the stored format.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Payload {
    /// The trigger's expressions are evaluated.
    Fire {
        /// The value of `trigger`, apart from its `name` and its `id`.
        data: Value,
        /// The stored file that a run may be given.
        file: Option<FileRef>,
        /// The number of the latest event when the firing was stored. Its run gets the later ones.
        events_after: Option<i64>,
    },
    /// The firing is skipped for this reason. Whoever stores it decides, so all servers agree.
    Skip(String),
    /// The firing fails for this reason, since its file could not be taken.
    Refuse(String),
}

impl Payload {
    pub(super) fn of_time(at: UnixSeconds, zone: &Zone) -> Self {
        Self::Fire {
            data: json!({"time": zone.format(at)}),
            file: None,
            events_after: None,
        }
    }

    /// `request` is an object with the `body` and the `headers`.
    pub(super) fn of_request(mut request: Value, at: UnixSeconds) -> Self {
        request["time"] = Zone::UTC.format(at).into();
        Self::Fire {
            data: request,
            file: None,
            events_after: None,
        }
    }

    pub(super) fn of_file(file: FileRef, path: &str, at: UnixSeconds) -> Self {
        Self::Fire {
            data: json!({"time": Zone::UTC.format(at), "file": file.to_json(), "path": path}),
            file: Some(file),
            events_after: None,
        }
    }
}

/// Returns the second that a time is in.
pub(super) fn to_seconds(at: Timestamp) -> UnixSeconds {
    (at.0 / 1000).cast_signed()
}

/// Returns the time at which a second starts.
pub(super) fn to_timestamp(at: UnixSeconds) -> Timestamp {
    Timestamp(at.max(0).cast_unsigned() * 1000)
}

/// Returns how the reason of a failure starts if the content of the file at `path` is to blame.
pub(super) fn unusable_file(path: &str) -> String {
    format!("cannot use `{path}`: ")
}
