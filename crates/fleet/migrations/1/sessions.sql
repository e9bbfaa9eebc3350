-- A session's head. The transaction that moves it is the commit.
CREATE TABLE sessions (
    tenant text NOT NULL REFERENCES tenants,
    id text NOT NULL,
    epoch bigint NOT NULL DEFAULT 0,
    head_seq bigint NOT NULL,
    head_digest bytea NOT NULL,
    -- The whole workspace as of the head.
    image bytea,
    -- The last event that it shares with its base, and the latest compaction checkpoint.
    base_seq bigint NOT NULL DEFAULT 0,
    checkpoint_seq bigint,
    -- Tells a repeated creation from a second one.
    creation text,
    -- The latest lease under which it was claimed. That worker may build on this image, and on what it has put since.
    claim_token bigint,
    claimed_at timestamptz,
    claimed_image bytea,
    -- Counts commits and merges, and says how many of them the latest manifest holds.
    changes bigint NOT NULL DEFAULT 1,
    manifested bigint NOT NULL DEFAULT 0,
    -- Commits that brought a pack, since the image's blobs were last gathered.
    loose_packs integer NOT NULL DEFAULT 0,
    -- A projection of the events. Times are milliseconds since 1970, and `workspace` is the digest of the path.
    summary text,
    status text,
    wake_at bigint,
    updated_at bigint,
    workspace bytea,
    archived boolean,
    is_task boolean,
    has_wakeups boolean,
    PRIMARY KEY (tenant, id)
) WITH (fillfactor = 80);
-- Each is partial, so that no plan made for a small table looks a session up by its tenant alone.
CREATE INDEX sessions_by_time ON sessions (tenant, updated_at) WHERE updated_at IS NOT NULL;
CREATE INDEX sessions_shown ON sessions (tenant, updated_at) WHERE NOT archived AND NOT is_task;
CREATE INDEX sessions_by_status ON sessions (tenant, status, updated_at) WHERE status IS NOT NULL;
CREATE INDEX sessions_by_workspace ON sessions (tenant, workspace, updated_at) WHERE workspace IS NOT NULL;
CREATE INDEX sessions_with_wakeups ON sessions (tenant, updated_at) WHERE has_wakeups;
CREATE INDEX sessions_needing_a_person ON sessions (status) WHERE status IN ('waiting', 'parked');

-- The sessions that wait for a person to approve a call or answer a question.
CREATE VIEW pending_approvals AS
SELECT tenant, id AS session, to_timestamp(updated_at / 1000.0) AS since FROM sessions WHERE status = 'waiting';

CREATE TABLE inbox (
    tenant text NOT NULL,
    session text NOT NULL,
    id text NOT NULL,
    place bigint GENERATED ALWAYS AS IDENTITY,
    input text NOT NULL,
    PRIMARY KEY (tenant, session, id),
    FOREIGN KEY (tenant, session) REFERENCES sessions ON DELETE CASCADE
);

-- What is in the bucket, but for current manifests. A name is the path in the tenant's folder, and is used once.
CREATE TABLE objects (
    tenant text NOT NULL,
    name text NOT NULL,
    bytes bigint NOT NULL,
    -- Since when no session or blob has needed it. From then on it counts against no quota.
    dropped_at timestamptz,
    -- It was found in the bucket unregistered. The row outlasts the object, so that a late writer cannot register it.
    orphan boolean NOT NULL DEFAULT false,
    PRIMARY KEY (tenant, name)
);
CREATE INDEX objects_dropped ON objects (tenant, dropped_at) WHERE dropped_at IS NOT NULL;

-- Where a session's events are. A fork has rows of its own for its base's objects, and the last may end early.
CREATE TABLE segments (
    tenant text NOT NULL,
    session text NOT NULL,
    first_seq bigint NOT NULL,
    last_seq bigint NOT NULL,
    object text NOT NULL,
    -- Before compression.
    weight bigint NOT NULL,
    PRIMARY KEY (tenant, session, last_seq),
    FOREIGN KEY (tenant, session) REFERENCES sessions ON DELETE CASCADE
);
CREATE INDEX segments_by_object ON segments (object);

CREATE TABLE blobs (
    tenant text NOT NULL,
    digest bytea NOT NULL,
    pack text NOT NULL,
    start bigint NOT NULL,
    length bigint NOT NULL,
    -- When someone last stored it, or was told that there was no need to.
    touched_at timestamptz NOT NULL DEFAULT now(),
    -- Since when collections have found nothing that names it.
    unreached_at timestamptz,
    -- A read failed, so the next put stores it anew.
    damaged boolean NOT NULL DEFAULT false,
    PRIMARY KEY (tenant, digest)
);
CREATE INDEX blobs_by_pack ON blobs (pack);

-- The latest manifest of each session, and any on its way to the bucket. What these name is kept.
CREATE TABLE manifests (
    tenant text NOT NULL,
    session text NOT NULL,
    version bigint NOT NULL,
    segments text[] NOT NULL DEFAULT '{}',
    image bytea,
    -- It says that the session was deleted.
    tombstone boolean NOT NULL DEFAULT false,
    written boolean NOT NULL DEFAULT false,
    PRIMARY KEY (tenant, session, version)
);

-- A tenant's totals are spread over shards, so that its commits do not queue for one row.
CREATE TABLE stored_bytes (
    tenant text NOT NULL,
    shard integer NOT NULL DEFAULT pg_backend_pid() % 64,
    bytes bigint NOT NULL,
    PRIMARY KEY (tenant, shard)
);

CREATE TABLE spent_tokens (
    tenant text NOT NULL,
    day date NOT NULL DEFAULT (now() AT TIME ZONE 'UTC')::date,
    shard integer NOT NULL DEFAULT pg_backend_pid() % 64,
    tokens bigint NOT NULL,
    PRIMARY KEY (tenant, day, shard)
);

CREATE VIEW tenant_usage AS
SELECT name AS tenant,
    (SELECT coalesce(sum(bytes), 0) FROM stored_bytes WHERE tenant = name)::bigint AS bytes,
    (SELECT coalesce(sum(tokens), 0) FROM spent_tokens
        WHERE tenant = name AND day = (now() AT TIME ZONE 'UTC')::date)::bigint AS tokens_today
FROM tenants;
