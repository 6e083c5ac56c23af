-- The first release shares the file, and knows only the tables of schema.sql. So these have their own progress.

CREATE TABLE IF NOT EXISTS details (
  drain       INTEGER PRIMARY KEY,   -- drains.seq
  actor       TEXT NOT NULL,         -- who the cluster took allclear for
  harm        INTEGER NOT NULL,      -- the number of its rows in harms
  failed_hook TEXT NOT NULL,         -- the stage of a hook that failed and was not made good
  last_seq    INTEGER NOT NULL
);
CREATE INDEX IF NOT EXISTS details_harmed ON details (drain) WHERE harm > 0;

CREATE TABLE IF NOT EXISTS harms (
  drain     INTEGER NOT NULL,        -- drains.seq
  kind      TEXT NOT NULL,           -- killed, job-cut-off, no-ready-replica or guard-gave-way
  namespace TEXT NOT NULL,
  workload  TEXT NOT NULL,
  owner     TEXT NOT NULL
);
CREATE INDEX IF NOT EXISTS harms_drain ON harms (drain);

-- The namespaces of the workloads that each drain had in scope.
CREATE TABLE IF NOT EXISTS namespaces (
  drain     INTEGER NOT NULL,        -- drains.seq
  namespace TEXT NOT NULL,
  workloads INTEGER NOT NULL,
  waited_ms INTEGER NOT NULL,        -- for the slowest of them
  PRIMARY KEY (drain, namespace)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS namespaces_name ON namespaces (namespace, drain);

CREATE INDEX IF NOT EXISTS workloads_owner ON workloads (substr(family, length(namespace) + 2), drain, namespace);

CREATE TABLE IF NOT EXISTS details_progress (epoch TEXT NOT NULL, seq INTEGER NOT NULL, pruned_before INTEGER NOT NULL);
INSERT INTO details_progress SELECT '', 0, 0 WHERE NOT EXISTS (SELECT 1 FROM details_progress);
