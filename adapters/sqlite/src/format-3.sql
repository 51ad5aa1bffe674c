-- Set while a step waits for a person: when its time is up.
-- Runs that wait already are looked at once.
ALTER TABLE runs ADD COLUMN wake_at INTEGER;
UPDATE runs SET wake_at = 0 WHERE status = 'waiting';
CREATE INDEX runs_unfinished ON runs (status, wake_at)
    WHERE status IN ('running', 'waiting', 'interrupted');

CREATE INDEX inbox_by_run ON inbox (run);
