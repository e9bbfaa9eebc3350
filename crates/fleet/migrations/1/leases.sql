-- A session has a row here only while a worker holds it, or one is to: now, or when a timer is due.
-- The session itself may not exist yet.
CREATE TABLE leases (
    tenant text NOT NULL REFERENCES tenants,
    session text NOT NULL,
    -- Both NULL until a worker takes it, which raises the session's epoch in the same transaction.
    worker text,
    token bigint,
    -- When a worker may take it: for a lease that is held, when that runs out.
    due_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (tenant, session)
);

-- The sessions that need a worker now. KEDA scales on it.
CREATE VIEW queue_depth AS
SELECT count(*) FILTER (WHERE worker IS NOT NULL) AS held, count(*) FILTER (WHERE worker IS NULL) AS waiting
FROM leases WHERE worker IS NOT NULL OR due_at <= now();
