-- The response cache. Any row may be deleted at any time.
CREATE TABLE answers (
    key TEXT PRIMARY KEY,
    answer TEXT NOT NULL,
    stored_at INTEGER NOT NULL,
    expires_at INTEGER NOT NULL
) STRICT;
CREATE INDEX answers_by_expiry ON answers (expires_at);

-- The run that this one shadows.
ALTER TABLE runs ADD COLUMN shadow_of TEXT;
CREATE INDEX runs_by_original ON runs (shadow_of) WHERE shadow_of IS NOT NULL;
-- When a driver last let it go.
ALTER TABLE runs ADD COLUMN left_at INTEGER;

-- `course` is the part of `body` that decides which versions a run gets.
CREATE TABLE rollouts (
    number INTEGER PRIMARY KEY,
    skill TEXT NOT NULL,
    course TEXT NOT NULL,
    body TEXT NOT NULL
) STRICT;

CREATE TABLE samples (
    number INTEGER PRIMARY KEY,
    rollout INTEGER NOT NULL,
    phase TEXT NOT NULL,
    key TEXT NOT NULL,
    run TEXT NOT NULL,
    step TEXT NOT NULL,
    shadow_run TEXT,
    observed TEXT NOT NULL,
    UNIQUE (rollout, phase, key)
) STRICT;
CREATE INDEX samples_by_run ON samples (run);
CREATE INDEX samples_by_shadow ON samples (shadow_run) WHERE shadow_run IS NOT NULL;

CREATE TABLE feedback (
    number INTEGER PRIMARY KEY,
    run TEXT NOT NULL,
    step TEXT NOT NULL,
    metric TEXT NOT NULL,
    value REAL NOT NULL,
    given_at INTEGER NOT NULL,
    given_by TEXT NOT NULL
) STRICT;
CREATE INDEX feedback_by_decision ON feedback (run, step, metric);
