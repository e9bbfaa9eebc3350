CREATE TABLE tenants (
    name text PRIMARY KEY,
    -- What its webhooks' secrets are derived from.
    key bytea NOT NULL,
    -- Quotas. NULL is none.
    max_running integer,
    max_daily_tokens bigint,
    max_bytes bigint
);

CREATE TABLE tokens (
    digest bytea PRIMARY KEY,
    tenant text NOT NULL REFERENCES tenants,
    name text NOT NULL,
    access text NOT NULL,
    issued_at bigint NOT NULL,
    UNIQUE (tenant, name)
);
