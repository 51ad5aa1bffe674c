-- A process of an older version may have the store open, and go on writing. So every new column
-- has a default that is right for that process's rows, or that marks them as not yet indexed.

-- Each distinct set of pins is stored once, however many runs have it.
CREATE TABLE pin_sets (
    number INTEGER PRIMARY KEY,
    digest TEXT NOT NULL UNIQUE
) STRICT;

-- `name` is a skill's id if `kind` is 'skill', and a digest if it is 'content' or 'blob'.
CREATE TABLE pins (
    pin_set INTEGER NOT NULL,
    kind    TEXT NOT NULL,
    name    TEXT NOT NULL,
    PRIMARY KEY (pin_set, kind, name)
) STRICT, WITHOUT ROWID;

-- Null until the run's first entry has been indexed, if an older version has admitted it.
ALTER TABLE runs ADD COLUMN pin_set INTEGER;
CREATE INDEX runs_unindexed ON runs (number) WHERE pin_set IS NULL;

-- The run that this one is a fork of.
ALTER TABLE runs ADD COLUMN parent TEXT;
CREATE INDEX runs_by_parent ON runs (parent) WHERE parent IS NOT NULL;

-- `wake_at` is now the time to wake the run for any reason. A run that has one waits for a person,
-- unless this is set.
ALTER TABLE runs ADD COLUMN asks_nobody INTEGER NOT NULL DEFAULT 0;

-- Null for a release of an older version, which has only its definition.
ALTER TABLE releases ADD COLUMN pin_set INTEGER;

-- This counts the changes of `course`, so that a change is noticed even if it has been undone.
ALTER TABLE rollouts ADD COLUMN revision INTEGER NOT NULL DEFAULT 0;

CREATE TABLE blobs (
    digest TEXT PRIMARY KEY,
    bytes  BLOB NOT NULL
) STRICT;

-- The blobs that wait to be tied to a run or a release.
CREATE TABLE blob_holds (
    digest     TEXT PRIMARY KEY,
    held_until INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- The blobs that a run uses besides those among its pins.
CREATE TABLE run_blobs (
    run    TEXT NOT NULL,
    digest TEXT NOT NULL,
    PRIMARY KEY (run, digest)
) STRICT, WITHOUT ROWID;

-- These keep two lists short work beside any number of runs that wait for events.
CREATE INDEX runs_asking ON runs (number) WHERE wake_at IS NOT NULL AND NOT asks_nobody;
CREATE INDEX runs_queued ON runs (number) WHERE status = 'queued';

-- The run gets the events whose numbers are higher than this. Numbers decide that, and not times,
-- since the clocks of two machines differ.
ALTER TABLE runs ADD COLUMN events_after INTEGER NOT NULL DEFAULT 0;

-- `request` is the message that an inbox gets, and `name` and `key` are JSON strings. All three are
-- null once the event has been erased, and only its id is remembered.
CREATE TABLE events (
    number  INTEGER PRIMARY KEY AUTOINCREMENT,
    id      TEXT NOT NULL UNIQUE,
    subject TEXT NOT NULL,
    sent_at INTEGER NOT NULL,
    name    TEXT,
    key     TEXT,
    request TEXT
) STRICT;
CREATE INDEX events_by_subject ON events (subject);
CREATE INDEX events_by_time ON events (sent_at);

-- The steps that wait for an event.
CREATE TABLE listeners (
    run         TEXT NOT NULL,
    step        TEXT NOT NULL,
    subject     TEXT NOT NULL,
    expires_at  INTEGER NOT NULL,
    data_schema TEXT,
    PRIMARY KEY (run, step)
) STRICT;
CREATE INDEX listeners_by_subject ON listeners (subject);

-- `queue` is empty for a run that is in none, and `run` is empty once the run has been deleted.
-- `queue` is 'inherited' where a fork may not take an event because its parent has.
CREATE TABLE taken_events (
    event TEXT NOT NULL,
    run   TEXT NOT NULL,
    queue TEXT NOT NULL,
    PRIMARY KEY (event, run, queue)
) STRICT, WITHOUT ROWID;
CREATE INDEX taken_events_by_run ON taken_events (run);

-- One row for each unfinished run in a queue. `state` is 'waiting', 'offered' or 'taken'.
CREATE TABLE turns (
    number       INTEGER PRIMARY KEY,
    run          TEXT NOT NULL UNIQUE,
    queue        TEXT NOT NULL,
    max_runs     INTEGER NOT NULL,
    state        TEXT NOT NULL,
    is_latecomer INTEGER NOT NULL
) STRICT;
CREATE INDEX turns_by_queue ON turns (queue, state);
CREATE INDEX turns_offered ON turns (run) WHERE state = 'offered';

-- `digest` stands for the trigger and the id together. `id`, `reason` and `payload` are JSON.
CREATE TABLE firings (
    number       INTEGER PRIMARY KEY AUTOINCREMENT,
    digest       TEXT NOT NULL UNIQUE,
    trigger_name TEXT NOT NULL,
    id           TEXT NOT NULL,
    fired_at     INTEGER NOT NULL,
    forget_at    INTEGER NOT NULL,
    state        TEXT NOT NULL,
    run          TEXT,
    reason       TEXT NOT NULL,
    payload      TEXT
) STRICT;
CREATE INDEX firings_by_trigger ON firings (trigger_name);
CREATE INDEX firings_by_state ON firings (trigger_name, state);
CREATE INDEX firings_by_expiry ON firings (forget_at);
CREATE INDEX firings_pending ON firings (number) WHERE state = 'pending';

-- The blobs that the payload of a firing names.
CREATE TABLE firing_blobs (
    firing INTEGER NOT NULL,
    digest TEXT NOT NULL,
    PRIMARY KEY (firing, digest)
) STRICT, WITHOUT ROWID;

CREATE TABLE schedules (
    trigger_name TEXT PRIMARY KEY,
    schedule     TEXT NOT NULL,
    served_since INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- One row for each destination of a notice, until it is delivered. `next_at` is null once it has
-- been given up. `notice` and `last_error` are JSON.
CREATE TABLE notices (
    number      INTEGER PRIMARY KEY,
    id          TEXT NOT NULL UNIQUE,
    destination TEXT NOT NULL,
    notice      TEXT NOT NULL,
    run         TEXT,
    created_at  INTEGER NOT NULL,
    attempts    INTEGER NOT NULL,
    next_at     INTEGER,
    is_leased   INTEGER NOT NULL,
    last_error  TEXT NOT NULL
) STRICT;
CREATE INDEX notices_by_time ON notices (next_at, destination);

-- The table is made again, so that `value` can be null where a monitor has failed. `expect`, `note`
-- and `error` are JSON. If a judge was asked and `cost_usd` is null, its price is unknown.
ALTER TABLE feedback RENAME TO old_feedback;
CREATE TABLE feedback (
    number    INTEGER PRIMARY KEY,
    run       TEXT NOT NULL,
    step      TEXT NOT NULL,
    metric    TEXT NOT NULL,
    value     REAL,
    given_at  INTEGER NOT NULL,
    given_by  TEXT NOT NULL,
    expect    TEXT,
    note      TEXT,
    error     TEXT,
    is_judged INTEGER NOT NULL DEFAULT 0,
    cost_usd  REAL
) STRICT;
INSERT INTO feedback (number, run, step, metric, value, given_at, given_by)
SELECT number, run, step, metric, value, given_at, given_by FROM old_feedback;
DROP TABLE old_feedback;
CREATE INDEX feedback_by_decision ON feedback (run, step, metric);

-- The shadows and judges whose results are still to be stored. `kind` and `payload` are JSON, and
-- only a shadow has `rollout` and `key`. `owner` is a driver's name, or is empty for a follow-up
-- that has been postponed until `not_before`.
CREATE TABLE follow_ups (
    number     INTEGER PRIMARY KEY AUTOINCREMENT,
    run        TEXT NOT NULL,
    step       TEXT NOT NULL,
    rollout    INTEGER,
    key        TEXT,
    owner      TEXT NOT NULL,
    not_before INTEGER NOT NULL,
    adoptions  INTEGER NOT NULL,
    kind       TEXT NOT NULL,
    payload    TEXT NOT NULL
) STRICT;
CREATE INDEX follow_ups_by_owner ON follow_ups (owner, not_before);
CREATE INDEX follow_ups_by_key ON follow_ups (rollout, key) WHERE rollout IS NOT NULL;

-- The scores that the guards have counted for the sample, as JSON, so that a correction can take
-- their place.
ALTER TABLE samples ADD COLUMN counted TEXT;

-- What rows of `decisions` are grouped by. `labels` is JSON, and `id` is its hash.
CREATE TABLE decision_series (
    id     INTEGER PRIMARY KEY,
    labels TEXT NOT NULL
) STRICT;

-- One row for each decision of a skill, and for each other payment to a model. It holds no run
-- data, and outlasts its run. `kind` is a `RowKind`, and `scores` is JSON.
CREATE TABLE decisions (
    at       INTEGER NOT NULL,
    run      TEXT NOT NULL,
    position INTEGER NOT NULL,
    series   INTEGER NOT NULL,
    kind     INTEGER NOT NULL,
    millis   INTEGER,
    cost_usd REAL,
    scores   TEXT,
    step     TEXT NOT NULL,
    PRIMARY KEY (at, run, position)
) STRICT, WITHOUT ROWID;
CREATE INDEX decisions_by_step ON decisions (run, step);

-- Whether the run's decisions are in `decisions`. An older version's runs are indexed on first
-- need.
ALTER TABLE runs ADD COLUMN is_indexed INTEGER NOT NULL DEFAULT 0;
CREATE INDEX runs_without_decisions ON runs (number) WHERE NOT is_indexed;
