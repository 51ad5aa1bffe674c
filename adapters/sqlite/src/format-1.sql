CREATE TABLE runs (
    number     INTEGER PRIMARY KEY,
    id         TEXT NOT NULL UNIQUE,
    workflow   TEXT NOT NULL,
    started_at INTEGER NOT NULL,
    status     TEXT NOT NULL,
    epoch      INTEGER NOT NULL,
    driver     TEXT,
    key        TEXT
) STRICT;
CREATE UNIQUE INDEX runs_by_key ON runs (key) WHERE key IS NOT NULL;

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

CREATE TABLE contents (
    digest TEXT PRIMARY KEY,
    body   TEXT NOT NULL
) STRICT;

-- A row is never changed, but for `is_stable`.
CREATE TABLE releases (
    number       INTEGER PRIMARY KEY,
    skill        TEXT NOT NULL,
    version      TEXT NOT NULL,
    digest       TEXT NOT NULL,
    owner        TEXT,
    published_at INTEGER NOT NULL,
    published_by TEXT NOT NULL,
    is_stable    INTEGER NOT NULL,
    UNIQUE (skill, version)
) STRICT;
