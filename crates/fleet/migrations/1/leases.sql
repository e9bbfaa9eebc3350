-- A session has a row here only while a worker holds it, or one is to: now, or when a timer is due.
-- The session itself may not exist yet. Every time is the database's.
-- Each change is one statement, so a worker that is paused holds no lock.
CREATE TABLE leases (
    tenant text NOT NULL REFERENCES tenants,
    session text NOT NULL,
    -- NULL until a worker takes it, which raises the session's epoch in the same transaction.
    worker text,
    token bigint,
    term interval,
    -- Whether it counts toward the tenant's max_running. An errand and a supervisor do not.
    counted boolean NOT NULL DEFAULT false,
    -- An errand is taken only to answer requests, when there is no room to run a turn.
    errand boolean NOT NULL DEFAULT false,
    -- Leases in a row that ran out, or ended in an error.
    failures integer NOT NULL DEFAULT 0,
    -- When a worker may take it: for a lease that is held, when that runs out.
    due_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (tenant, session)
);
CREATE UNIQUE INDEX leases_by_token ON leases (token) WHERE token IS NOT NULL;
CREATE INDEX leases_held ON leases (tenant) WHERE worker IS NOT NULL;
CREATE INDEX leases_queued ON leases (tenant, due_at) WHERE worker IS NULL;
CREATE INDEX leases_due ON leases (due_at);
CREATE SEQUENCE lease_tokens;

-- The mailbox: what is asked of each session's owner.
CREATE TABLE requests (
    id bigserial PRIMARY KEY,
    -- Chosen by the sender, so that posting it again is harmless.
    key text NOT NULL UNIQUE,
    tenant text NOT NULL REFERENCES tenants,
    session text NOT NULL,
    method text NOT NULL,
    params text NOT NULL,
    -- When it has waited long enough for room, and is worth an errand.
    errand_at timestamptz NOT NULL,
    -- The last lease that began on it, and how many have.
    begun_by bigint,
    tries integer NOT NULL DEFAULT 0,
    reply text,
    answered_at timestamptz
);
CREATE INDEX requests_waiting ON requests (tenant, session, id) WHERE reply IS NULL;
CREATE INDEX requests_overdue ON requests (errand_at) WHERE reply IS NULL;
CREATE INDEX requests_answered ON requests (answered_at) WHERE reply IS NOT NULL;

-- The people who watch a session now. Each row is renewed, so none need outlive a crash.
CREATE UNLOGGED TABLE watchers (
    tenant text NOT NULL,
    session text NOT NULL,
    key text NOT NULL,
    until timestamptz NOT NULL,
    PRIMARY KEY (tenant, session, key)
);

-- Workspaces' paths are in the logs, so every worker has its State Root at the path that the first had.
CREATE TABLE worker_root (
    single boolean PRIMARY KEY DEFAULT true CHECK (single),
    path text NOT NULL
);

-- The sessions that need a worker now, less those that a quota holds back. KEDA scales on it.
CREATE VIEW queue_depth AS
SELECT coalesce(sum(held), 0)::bigint AS held, coalesce(sum(least(due, room)), 0)::bigint AS waiting
FROM (
    SELECT count(*) FILTER (WHERE worker IS NOT NULL) AS held,
        count(*) FILTER (WHERE worker IS NULL) AS due,
        CASE WHEN max_running IS NOT NULL THEN greatest(
            max_running - count(*) FILTER (WHERE counted),
            (EXISTS (SELECT FROM requests WHERE requests.tenant = name AND reply IS NULL))::integer
        ) END AS room
    FROM leases JOIN tenants ON name = tenant
    WHERE worker IS NOT NULL OR due_at <= now()
    GROUP BY name
) AS tenants;

CREATE FUNCTION is_watched(lease leases) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT EXISTS (SELECT FROM watchers WHERE tenant = lease.tenant AND session = lease.session AND until > now())
$$;

-- The first few failures in a row cost no wait, as most are no fault of the session's.
CREATE FUNCTION backoff(failures integer) RETURNS interval LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN failures <= 3 THEN 0 ELSE 2 ^ least(failures - 4, 12) END * interval '1 second'
$$;

-- False: the mailbox is full.
CREATE FUNCTION post_request(
    key_ text, tenant_ text, session_ text, method_ text, params_ text, patience_seconds float8
) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    holder bigint;
BEGIN
    IF EXISTS (SELECT FROM requests WHERE key = key_) THEN
        RETURN true;
    END IF;
    IF (
        SELECT count(*) >= 10000 OR count(*) FILTER (WHERE session = session_) >= 1000
            OR coalesce(sum(octet_length(params)), 0) >= 2 ^ 30
        FROM requests WHERE tenant = tenant_ AND reply IS NULL
    ) THEN
        RETURN false;
    END IF;
    -- This lock orders a session's requests, and keeps a release from missing one.
    INSERT INTO leases AS old (tenant, session) VALUES (tenant_, session_)
    ON CONFLICT (tenant, session) DO UPDATE
    SET due_at = CASE WHEN old.worker IS NULL THEN least(old.due_at, now()) ELSE old.due_at END
    RETURNING token INTO holder;
    INSERT INTO requests (key, tenant, session, method, params, errand_at)
    VALUES (key_, tenant_, session_, method_, params_, now() + make_interval(secs => patience_seconds))
    ON CONFLICT (key) DO NOTHING;
    PERFORM pg_notify('leases', coalesce('mail ' || holder, 'queue'));
    RETURN true;
END $$;

-- One lease, if there is any for this worker. `busy` names the sessions whose folders it still has.
CREATE FUNCTION claim_lease(worker_ text, term_seconds float8, has_room boolean, has_errand_room boolean, busy text[])
RETURNS SETOF leases LANGUAGE plpgsql AS $$
DECLARE
    candidate record;
    chosen leases;
    is_errand boolean := false;
BEGIN
    -- The tenant that runs least goes first, so no backlog starves another.
    FOR candidate IN
        SELECT name, max_running FROM tenants,
            LATERAL (SELECT min(due_at) AS oldest FROM leases WHERE tenant = name AND worker IS NULL) AS queue,
            LATERAL (SELECT count(*) AS running FROM leases WHERE tenant = name AND worker IS NOT NULL AND counted) AS held
        WHERE has_room AND oldest <= now() AND (running < max_running) IS NOT false
        ORDER BY running, oldest
    LOOP
        IF candidate.max_running IS NOT NULL THEN
            -- One lock for all tenants: this loop may pass several, and no two workers in the same order.
            PERFORM pg_advisory_xact_lock('leases'::regclass::oid::bigint);
            CONTINUE WHEN candidate.max_running
                <= (SELECT count(*) FROM leases WHERE tenant = candidate.name AND worker IS NOT NULL AND counted);
        END IF;
        SELECT * INTO chosen FROM leases
        WHERE tenant = candidate.name AND worker IS NULL AND due_at <= now() AND tenant || '/' || session <> ALL (busy)
        ORDER BY due_at LIMIT 1 FOR UPDATE SKIP LOCKED;
        EXIT WHEN FOUND;
    END LOOP;
    IF chosen.session IS NULL AND has_errand_room THEN
        is_errand := true;
        SELECT leases.* INTO chosen FROM requests JOIN leases USING (tenant, session)
        WHERE reply IS NULL AND errand_at <= now() AND worker IS NULL AND due_at <= now()
            AND tenant || '/' || session <> ALL (busy)
            AND tenant NOT IN (SELECT tenant FROM leases WHERE worker IS NOT NULL AND errand GROUP BY tenant HAVING count(*) >= 2)
        ORDER BY errand_at LIMIT 1 FOR UPDATE OF leases SKIP LOCKED;
    END IF;
    IF chosen.session IS NULL THEN
        RETURN;
    END IF;
    UPDATE sessions SET epoch = epoch + 1 WHERE tenant = chosen.tenant AND id = chosen.session;
    RETURN QUERY UPDATE leases
    SET worker = worker_, token = nextval('lease_tokens'), counted = NOT is_errand, errand = is_errand,
        term = make_interval(secs => term_seconds), due_at = now() + make_interval(secs => term_seconds)
    WHERE tenant = chosen.tenant AND session = chosen.session
    RETURNING *;
END $$;

-- Queues the sessions whose leases have run out, first in line, and says how many.
-- Nobody could renew while the database was down, so each holder gets a term from its start.
CREATE FUNCTION expire_leases() RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    expired bigint;
BEGIN
    UPDATE leases
    SET worker = NULL, token = NULL, counted = false, failures = failures + 1,
        due_at = CASE WHEN backoff(failures + 1) > '0' THEN now() + backoff(failures + 1) ELSE 'epoch' END
    WHERE (tenant, session) IN (
        SELECT tenant, session FROM leases
        WHERE worker IS NOT NULL AND greatest(due_at, pg_postmaster_start_time() + term) <= now()
        FOR UPDATE SKIP LOCKED
    );
    GET DIAGNOSTICS expired = ROW_COUNT;
    IF expired > 0 THEN
        PERFORM pg_notify('leases', 'queue');
    END IF;
    RETURN expired;
END $$;

CREATE FUNCTION release_lease(token_ bigint, goes_on boolean, failed boolean, wake_at bigint)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    held leases;
    next_due timestamptz;
BEGIN
    SELECT * INTO held FROM leases WHERE token = token_ FOR UPDATE;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    next_due := CASE
        WHEN failed THEN now() + greatest(backoff(held.failures + 1), '1 second')
        WHEN goes_on OR EXISTS (SELECT FROM requests WHERE tenant = held.tenant AND session = held.session AND reply IS NULL)
            THEN now()
        -- Not at once: a worker whose clock is behind would take it again and again.
        WHEN wake_at IS NOT NULL THEN greatest(to_timestamp(wake_at / 1000.0), now() + '250 milliseconds')
    END;
    IF next_due IS NULL THEN
        DELETE FROM leases WHERE token = token_;
    ELSE
        UPDATE leases
        SET worker = NULL, token = NULL, counted = false, due_at = next_due,
            failures = CASE WHEN failed THEN failures + 1 ELSE 0 END
        WHERE token = token_;
    END IF;
    IF next_due IS NOT NULL OR EXISTS (SELECT FROM leases WHERE tenant = held.tenant AND worker IS NULL AND due_at <= now()) THEN
        PERFORM pg_notify('leases', 'queue');
    END IF;
END $$;
