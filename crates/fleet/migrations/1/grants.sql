-- Git credentials that workers' proxies add to a session's requests. One can come before its session.
CREATE TABLE git_grants (
    tenant text NOT NULL REFERENCES tenants,
    session text NOT NULL,
    -- The URL without a final `.git`.
    repository text NOT NULL,
    url text NOT NULL,
    push text[] NOT NULL,
    user_name text NOT NULL,
    -- Sealed with a key that is in the bucket.
    token bytea NOT NULL,
    expires_at timestamptz NOT NULL,
    PRIMARY KEY (tenant, session, repository)
);

CREATE INDEX git_grants_by_expiry ON git_grants (expires_at);

CREATE FUNCTION forget_git_grants() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM git_grants WHERE tenant = OLD.tenant AND session = OLD.id;
    RETURN NULL;
END $$;

CREATE TRIGGER forget_git_grants AFTER DELETE ON sessions FOR EACH ROW EXECUTE FUNCTION forget_git_grants();
