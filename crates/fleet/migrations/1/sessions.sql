-- A session's head. The transaction that moves it is the commit.
CREATE TABLE sessions (
    tenant text NOT NULL REFERENCES tenants,
    id text NOT NULL,
    epoch bigint NOT NULL DEFAULT 0,
    head_seq bigint NOT NULL,
    head_digest bytea NOT NULL,
    -- The whole workspace as of the head.
    image bytea,
    -- A projection of the events. Times are milliseconds since 1970.
    status text,
    wake_at bigint,
    PRIMARY KEY (tenant, id)
);
