-- The current format. A new store is made from this script, which is much quicker than the
-- migrations. A test holds it to what the `format-*.sql` scripts lead to.

CREATE TABLE runs (
    number      INTEGER PRIMARY KEY,
    id          TEXT NOT NULL UNIQUE,
    workflow    TEXT NOT NULL,
    started_at  INTEGER NOT NULL,
    status      TEXT NOT NULL,
    epoch       INTEGER NOT NULL,
    driver      TEXT,
    key         TEXT,
    -- The run that this one shadows.
    shadow_of   TEXT,
    -- The time at which a driver last released the run.
    left_at     INTEGER,
    -- The time at which the run must be woken, for any reason.
    wake_at     INTEGER,
    -- Null until the run has been indexed, if an older version has admitted it.
    pin_set     INTEGER,
    -- The run that this one is a fork of.
    parent      TEXT,
    -- A run that has a `wake_at` waits for a person, unless this is set.
    asks_nobody INTEGER NOT NULL DEFAULT 0
) STRICT;
CREATE UNIQUE INDEX runs_by_key ON runs (key) WHERE key IS NOT NULL;
CREATE INDEX runs_by_original ON runs (shadow_of) WHERE shadow_of IS NOT NULL;
CREATE INDEX runs_by_parent ON runs (parent) WHERE parent IS NOT NULL;
CREATE INDEX runs_unindexed ON runs (number) WHERE pin_set IS NULL;
CREATE INDEX runs_unfinished ON runs (status, wake_at)
    WHERE status IN ('running', 'waiting', 'interrupted');

-- One row for each run in each commit, always at the end of the table.
CREATE TABLE entries (
    number INTEGER PRIMARY KEY,
    run    INTEGER NOT NULL,
    events TEXT NOT NULL
) STRICT;
CREATE INDEX entries_by_run ON entries (run);

-- A message's number is never reused, or answering an old one could remove a new one.
CREATE TABLE inbox (
    number  INTEGER PRIMARY KEY AUTOINCREMENT,
    run     TEXT NOT NULL,
    request TEXT NOT NULL
) STRICT;
CREATE INDEX inbox_by_run ON inbox (run);

CREATE TABLE contents (
    digest TEXT PRIMARY KEY,
    body   TEXT NOT NULL
) STRICT;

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

-- `pin_set` is null for a release of an older version, which has only its definition.
CREATE TABLE releases (
    number       INTEGER PRIMARY KEY,
    skill        TEXT NOT NULL,
    version      TEXT NOT NULL,
    digest       TEXT NOT NULL,
    owner        TEXT,
    published_at INTEGER NOT NULL,
    published_by TEXT NOT NULL,
    is_stable    INTEGER NOT NULL,
    pin_set      INTEGER,
    UNIQUE (skill, version)
) STRICT;

-- `course` is the part of `body` that decides which versions a run gets. `revision` counts its
-- changes, so that a change is noticed even if it has been undone.
CREATE TABLE rollouts (
    number   INTEGER PRIMARY KEY,
    skill    TEXT NOT NULL,
    course   TEXT NOT NULL,
    body     TEXT NOT NULL,
    revision INTEGER NOT NULL DEFAULT 0
) STRICT;

CREATE TABLE samples (
    number     INTEGER PRIMARY KEY,
    rollout    INTEGER NOT NULL,
    phase      TEXT NOT NULL,
    key        TEXT NOT NULL,
    run        TEXT NOT NULL,
    step       TEXT NOT NULL,
    shadow_run TEXT,
    observed   TEXT NOT NULL,
    UNIQUE (rollout, phase, key)
) STRICT;
CREATE INDEX samples_by_run ON samples (run);
CREATE INDEX samples_by_shadow ON samples (shadow_run) WHERE shadow_run IS NOT NULL;

CREATE TABLE feedback (
    number   INTEGER PRIMARY KEY,
    run      TEXT NOT NULL,
    step     TEXT NOT NULL,
    metric   TEXT NOT NULL,
    value    REAL NOT NULL,
    given_at INTEGER NOT NULL,
    given_by TEXT NOT NULL
) STRICT;
CREATE INDEX feedback_by_decision ON feedback (run, step, metric);

-- The answer cache. Any row may be deleted at any time.
CREATE TABLE answers (
    key        TEXT PRIMARY KEY,
    answer     TEXT NOT NULL,
    stored_at  INTEGER NOT NULL,
    expires_at INTEGER NOT NULL
) STRICT;
CREATE INDEX answers_by_expiry ON answers (expires_at);
