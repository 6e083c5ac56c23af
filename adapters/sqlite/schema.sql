-- Times are milliseconds since 1970, UTC, and durations are milliseconds.

CREATE TABLE drains (
  seq          INTEGER PRIMARY KEY,  -- where its log begins, so also the order in which drains opened
  id           TEXT NOT NULL UNIQUE,
  cluster      TEXT NOT NULL,
  kind         TEXT NOT NULL,
  namespace    TEXT NOT NULL,
  name         TEXT NOT NULL,
  alias        TEXT NOT NULL,        -- a Nomad node's name, or the node that pods were selected on
  state        TEXT NOT NULL,
  evidence     TEXT NOT NULL,
  started_at   INTEGER NOT NULL,
  ended_at     INTEGER,              -- null while it is open
  draining_ms  INTEGER NOT NULL,
  waiting_ms   INTEGER NOT NULL,
  early_ms     INTEGER NOT NULL,     -- how long work went on after the orchestrator's own "done"
  slowest      TEXT NOT NULL,        -- the family of the workload that it waited for longest
  slowest_ms   INTEGER NOT NULL,
  killed       INTEGER NOT NULL,
  requested_by TEXT NOT NULL,
  tool         TEXT NOT NULL,
  batch        TEXT NOT NULL,
  last_seq     INTEGER NOT NULL      -- how far its log has been read
);
CREATE INDEX drains_name ON drains (name);
CREATE INDEX drains_alias ON drains (alias);
CREATE INDEX drains_state ON drains (state);
CREATE INDEX drains_evidence ON drains (evidence);
CREATE INDEX drains_batch ON drains (batch);

CREATE TABLE workloads (
  drain     INTEGER NOT NULL,        -- drains.seq
  position  INTEGER NOT NULL,
  uid       TEXT NOT NULL,
  namespace TEXT NOT NULL,
  name      TEXT NOT NULL,
  family    TEXT NOT NULL,           -- its Deployment, StatefulSet or job, as namespace/name
  status    TEXT NOT NULL,
  evidence  TEXT NOT NULL,
  asked_at  INTEGER,
  proven_at INTEGER,
  grace_ms  INTEGER NOT NULL,
  exit_code INTEGER,
  killed    INTEGER NOT NULL,
  PRIMARY KEY (drain, position)
) WITHOUT ROWID;
CREATE INDEX workloads_name ON workloads (name, drain, namespace);
CREATE INDEX workloads_killed ON workloads (drain, family, grace_ms, killed) WHERE killed;

-- Holds overlap, so their times can add up to more than the drain's.
CREATE TABLE holds (
  drain   INTEGER NOT NULL,          -- drains.seq
  reason  TEXT NOT NULL COLLATE NOCASE,
  subject TEXT NOT NULL,             -- the budget, volume, node or owner, if there is one
  ms      INTEGER NOT NULL,
  PRIMARY KEY (drain, reason, subject)
) WITHOUT ROWID;
CREATE INDEX holds_reason ON holds (reason, drain, ms);
CREATE INDEX holds_subject ON holds (subject, drain) WHERE subject <> '';

-- How far the log has been read.
CREATE TABLE progress (epoch TEXT NOT NULL, seq INTEGER NOT NULL, pruned_before INTEGER NOT NULL);
INSERT INTO progress VALUES ('', 0, 0);

PRAGMA user_version = 1;
