-- When a waiting run's time is up. Those that wait already are looked at once.
ALTER TABLE runs ADD COLUMN wake_at INTEGER;
UPDATE runs SET wake_at = 0 WHERE status = 'waiting';
CREATE INDEX runs_unfinished ON runs (status, wake_at) WHERE status IN ('running', 'waiting', 'interrupted');
CREATE INDEX inbox_by_run ON inbox (run);
