CREATE TABLE tenants (
    name text PRIMARY KEY,
    -- What its webhooks' secrets are derived from.
    key bytea NOT NULL,
    -- Quotas. NULL is none.
    max_running integer,
    max_daily_tokens bigint,
    max_bytes bigint,
    -- The row stays, so that no cache of the name serves another tenant, and a late upload is still collected.
    removed boolean NOT NULL DEFAULT false
);

CREATE TABLE tokens (
    digest bytea PRIMARY KEY,
    tenant text NOT NULL REFERENCES tenants,
    name text NOT NULL,
    access text NOT NULL,
    issued_at bigint NOT NULL,
    UNIQUE (tenant, name)
);

-- Gives what stands in the way, or NULL once the tenant's rows are gone.
CREATE FUNCTION remove_tenant(name_ text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    part text;
BEGIN
    -- These locks hold off a new token, request or claim.
    PERFORM FROM tenants WHERE name = name_ FOR UPDATE;
    IF NOT FOUND THEN
        RETURN 'there is no such tenant; `rutter fleet tenants` names them';
    END IF;
    PERFORM FROM leases WHERE tenant = name_ FOR UPDATE;
    IF EXISTS (SELECT FROM tokens WHERE tenant = name_) THEN
        RETURN 'it has tokens; revoke them first';
    ELSIF EXISTS (SELECT FROM leases WHERE tenant = name_ AND worker IS NOT NULL) THEN
        RETURN 'a worker holds one of its sessions; try again when that has ended';
    END IF;
    FOREACH part IN ARRAY '{requests,leases,git_grants,sessions,manifests,blobs,objects,stored_bytes}'::text[] LOOP
        EXECUTE format('DELETE FROM %I WHERE tenant = $1', part) USING name_;
    END LOOP;
    UPDATE tenants SET removed = true WHERE name = name_;
    RETURN NULL;
END $$;
