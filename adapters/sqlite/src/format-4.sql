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
