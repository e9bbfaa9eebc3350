-- Each change to a log is one call, so no lock is held while a client thinks or is paused, and each bears repeating.
-- Rows are locked in this order: leases, sessions, blobs (by digest), objects, totals.

CREATE FUNCTION count_bytes(_tenant text, _bytes numeric) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO stored_bytes (tenant, bytes) SELECT _tenant, _bytes WHERE _bytes <> 0
    ON CONFLICT (tenant, shard) DO UPDATE SET bytes = stored_bytes.bytes + excluded.bytes;
END $$;

-- The quota that the tenant has reached, or would with so many more bytes.
CREATE FUNCTION reached_quota(_tenant text, _more bigint, OUT max_bytes bigint, OUT max_daily_tokens bigint)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    SELECT CASE WHEN t.max_bytes IS NOT NULL AND u.bytes + _more >= t.max_bytes THEN t.max_bytes END,
        CASE WHEN t.max_daily_tokens IS NOT NULL AND u.tokens_today >= t.max_daily_tokens THEN t.max_daily_tokens END
    INTO max_bytes, max_daily_tokens
    FROM tenants t JOIN tenant_usage u ON u.tenant = t.name WHERE t.name = _tenant;
END $$;

-- Whether an earlier call with this upload went through. Its names are its own, so later owners change nothing.
CREATE FUNCTION has_landed(_tenant text, _upload jsonb) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    RETURN EXISTS (SELECT FROM objects WHERE tenant = _tenant AND name = _upload #>> '{objects,0,name}' AND NOT orphan);
END $$;

-- An upload is {objects: [{name, bytes}], blobs: [{digest, pack, start, length}], segments: [...]}.
CREATE FUNCTION register(_tenant text, _upload jsonb) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF has_landed(_tenant, _upload) THEN RETURN; END IF;
    INSERT INTO blobs (tenant, digest, pack, start, length)
    SELECT _tenant, decode(digest, 'hex'), pack, start, length
    FROM jsonb_to_recordset(_upload -> 'blobs') AS b (digest text, pack text, start bigint, length bigint) ORDER BY 2
    ON CONFLICT (tenant, digest) DO UPDATE SET pack = excluded.pack, start = excluded.start, length = excluded.length,
        touched_at = now(), unreached_at = NULL, damaged = false;
    INSERT INTO objects (tenant, name, bytes)
    SELECT _tenant, name, bytes FROM jsonb_to_recordset(_upload -> 'objects') AS o (name text, bytes bigint);
    PERFORM count_bytes(_tenant, sum(bytes)) FROM jsonb_to_recordset(_upload -> 'objects') AS o (bytes bigint);
END $$;

CREATE FUNCTION add_segments(_tenant text, _session text, _segments jsonb) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO segments SELECT _tenant, _session, s.*
    FROM jsonb_to_recordset(_segments) AS s (first_seq bigint, last_seq bigint, object text, weight bigint);
END $$;

-- Nothing comes to refer to an object that nothing refers to.
CREATE FUNCTION drop_unused(_tenant text, _names text[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _freed numeric;
BEGIN
    WITH dropped AS (
        UPDATE objects SET dropped_at = now() WHERE tenant = _tenant AND name = ANY (_names) AND dropped_at IS NULL
            AND NOT EXISTS (SELECT FROM segments WHERE tenant = _tenant AND object = name)
            AND NOT EXISTS (SELECT FROM blobs WHERE tenant = _tenant AND pack = name)
        RETURNING bytes
    ) SELECT sum(bytes) INTO _freed FROM dropped;
    PERFORM count_bytes(_tenant, -_freed);
END $$;

-- Points blobs at their copies in a new pack. One that was collected meanwhile stays gone.
CREATE FUNCTION move_blobs(_tenant text, _upload jsonb, _from text[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF has_landed(_tenant, _upload) THEN RETURN; END IF;
    PERFORM FROM blobs WHERE tenant = _tenant AND digest = ANY (ARRAY(
        SELECT decode(b ->> 'digest', 'hex') FROM jsonb_array_elements(_upload -> 'blobs') AS b
    )) ORDER BY digest FOR UPDATE;
    UPDATE blobs SET pack = b.pack, start = b.start, length = b.length
    FROM jsonb_to_recordset(_upload -> 'blobs') AS b (digest text, pack text, start bigint, length bigint)
    WHERE tenant = _tenant AND blobs.digest = decode(b.digest, 'hex');
    PERFORM register(_tenant, _upload - 'blobs');
    PERFORM drop_unused(_tenant, _from);
END $$;

CREATE FUNCTION set_summary(_tenant text, _session text, _line jsonb) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE sessions SET summary = l.summary, status = l.status, wake_at = l.wake_at, updated_at = l.updated_at,
        workspace = decode(l.workspace, 'hex'), archived = l.archived, is_task = l.is_task, has_wakeups = l.has_wakeups
    FROM jsonb_to_record(_line) AS l (summary text, status text, wake_at bigint, updated_at bigint, workspace text,
        archived boolean, is_task boolean, has_wakeups boolean)
    WHERE tenant = _tenant AND id = _session;
END $$;

-- Locks a session for a writer, and says 'done', 'fenced' or 'absent'. The writer is {session, token, created}, or
-- NULL for a tool. Besides the session that it leases, it may write one that nobody leases, if it has created that
-- one or if that one has no event of its own yet.
CREATE FUNCTION enter(_tenant text, _session text, _writer jsonb) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    _is_blank boolean;
BEGIN
    IF _writer IS NOT NULL AND NOT EXISTS (SELECT FROM leases WHERE tenant = _tenant
        AND session = _writer ->> 'session' AND token = (_writer ->> 'token')::bigint) THEN RETURN 'fenced'; END IF;
    SELECT head_seq = base_seq INTO _is_blank FROM sessions WHERE tenant = _tenant AND id = _session FOR NO KEY UPDATE;
    IF NOT FOUND THEN RETURN 'absent'; END IF;
    -- Whoever takes a lease locks the session too, so this second look is final.
    IF _writer IS NULL OR (SELECT token FROM leases WHERE tenant = _tenant AND session = _session)
        IS NOT DISTINCT FROM (CASE WHEN _session = _writer ->> 'session' THEN (_writer ->> 'token')::bigint END)
        AND (_session = _writer ->> 'session' OR _is_blank OR (_writer ->> 'created')::boolean) THEN RETURN 'done'; END IF;
    RETURN 'fenced';
END $$;

CREATE FUNCTION create_session(_tenant text, _session text, _creation text, _base text, _seq bigint, _digest bytea)
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    _from sessions;
BEGIN
    IF _base IS NOT NULL THEN
        -- The lock keeps a merge from dropping the segments that are about to be shared.
        SELECT * INTO _from FROM sessions WHERE tenant = _tenant AND id = _base FOR SHARE;
        IF NOT FOUND THEN RETURN 'absent'; END IF;
    END IF;
    INSERT INTO sessions (tenant, id, creation, base_seq, head_seq, head_digest, image, checkpoint_seq)
    VALUES (_tenant, _session, _creation, _seq, _seq, _digest, _from.image,
        CASE WHEN _from.checkpoint_seq <= _seq THEN _from.checkpoint_seq END)
    ON CONFLICT DO NOTHING;
    IF NOT FOUND THEN
        RETURN (SELECT CASE WHEN creation = _creation THEN 'done' ELSE 'exists' END
            FROM sessions WHERE tenant = _tenant AND id = _session);
    END IF;
    INSERT INTO segments SELECT tenant, _session, first_seq, least(last_seq, _seq), object, weight
    FROM segments WHERE tenant = _tenant AND session = _base AND first_seq <= _seq;
    RETURN 'done';
END $$;

CREATE FUNCTION claim_session(_tenant text, _session text, _writer jsonb, OUT outcome text, OUT claimed bigint)
LANGUAGE plpgsql AS $$
DECLARE
    _token bigint := _writer ->> 'token';
BEGIN
    outcome := enter(_tenant, _session, _writer);
    IF outcome <> 'done' THEN RETURN; END IF;
    UPDATE sessions SET epoch = epoch + 1, claim_token = _token,
        claimed_at = CASE WHEN claim_token = _token THEN claimed_at ELSE now() END,
        claimed_image = CASE WHEN claim_token = _token THEN claimed_image ELSE image END
    WHERE tenant = _tenant AND id = _session RETURNING epoch INTO claimed;
END $$;

CREATE FUNCTION post_input(_tenant text, _session text, _writer jsonb, _id text, _input text, OUT outcome text)
LANGUAGE plpgsql AS $$
BEGIN
    outcome := enter(_tenant, _session, _writer);
    INSERT INTO inbox (tenant, session, id, input) SELECT _tenant, _session, _id, _input WHERE outcome = 'done'
    ON CONFLICT DO NOTHING;
END $$;

CREATE FUNCTION commit_events(
    _tenant text, _session text, _writer jsonb, _epoch bigint, _expected bigint, _upload jsonb, _seq bigint,
    _digest bytea, _image bytea, _checkpoint bigint, _line jsonb, _taken text[], _tokens bigint, _channel text,
    OUT outcome text, OUT head bigint, OUT max_bytes bigint, OUT max_daily_tokens bigint
) LANGUAGE plpgsql AS $$
DECLARE
    _current bigint;
BEGIN
    outcome := enter(_tenant, _session, _writer);
    IF has_landed(_tenant, _upload) THEN outcome := 'landed'; END IF;
    IF outcome <> 'done' THEN RETURN; END IF;
    SELECT epoch, head_seq INTO _current, head FROM sessions WHERE tenant = _tenant AND id = _session;
    IF _current <> _epoch THEN outcome := 'fenced'; RETURN; END IF;
    IF head <> _expected THEN outcome := 'conflict'; RETURN; END IF;

    PERFORM register(_tenant, _upload), add_segments(_tenant, _session, _upload -> 'segments');
    UPDATE sessions SET head_seq = coalesce(_seq, head_seq), head_digest = coalesce(_digest, head_digest),
        image = coalesce(_image, image), checkpoint_seq = coalesce(_checkpoint, checkpoint_seq), changes = changes + 1,
        loose_packs = loose_packs + (_upload -> 'blobs' <> '[]')::integer
    WHERE tenant = _tenant AND id = _session;
    IF _line IS NOT NULL THEN PERFORM set_summary(_tenant, _session, _line); END IF;
    DELETE FROM inbox WHERE tenant = _tenant AND session = _session AND id = ANY (_taken);
    INSERT INTO spent_tokens (tenant, tokens) SELECT _tenant, _tokens WHERE _tokens > 0
    ON CONFLICT (tenant, day, shard) DO UPDATE SET tokens = spent_tokens.tokens + excluded.tokens;
    PERFORM pg_notify(_channel, '');
    SELECT * INTO max_bytes, max_daily_tokens FROM reached_quota(_tenant, 0);
END $$;

-- Puts one segment in the place of several, if they are all still there. It changes no event, so it needs no lease.
CREATE FUNCTION merge_segments(_tenant text, _session text, _upload jsonb, _old text[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM sessions WHERE tenant = _tenant AND id = _session FOR NO KEY UPDATE;
    IF has_landed(_tenant, _upload) THEN RETURN; END IF;
    PERFORM register(_tenant, _upload);
    IF cardinality(_old) = (SELECT count(*) FROM segments
        WHERE tenant = _tenant AND session = _session AND object = ANY (_old)
            AND last_seq <= (_upload #>> '{segments,0,last_seq}')::bigint)
        AND EXISTS (SELECT FROM segments WHERE tenant = _tenant AND session = _session AND object = ANY (_old)
            AND last_seq = (_upload #>> '{segments,0,last_seq}')::bigint)
    THEN
        DELETE FROM segments WHERE tenant = _tenant AND session = _session AND object = ANY (_old);
        PERFORM add_segments(_tenant, _session, _upload -> 'segments');
        UPDATE sessions SET changes = changes + 1 WHERE tenant = _tenant AND id = _session;
    END IF;
    PERFORM drop_unused(_tenant, _old || (_upload #>> '{objects,0,name}'));
END $$;

-- Versions follow the clock, so that they also rise across a rebuild, or a session that is deleted and made again.
CREATE FUNCTION next_manifest(_tenant text, _session text) RETURNS bigint LANGUAGE sql AS $$
    SELECT greatest(max(version) + 1, (extract(epoch FROM clock_timestamp()) * 1000000)::bigint)
    FROM manifests WHERE tenant = _tenant AND session = _session
$$;

-- The session as it is, pinned for a manifest. No row if the latest manifest says the same.
CREATE FUNCTION begin_manifest(_tenant text, _session text) RETURNS TABLE (
    version bigint, changes bigint, head_seq bigint, head_digest bytea, image bytea, summary text, base_seq bigint,
    checkpoint_seq bigint, segments jsonb
) LANGUAGE plpgsql AS $$
BEGIN
    SELECT s.changes, s.head_seq, s.head_digest, s.image, s.summary, s.base_seq, s.checkpoint_seq
    INTO changes, head_seq, head_digest, image, summary, base_seq, checkpoint_seq
    FROM sessions s WHERE tenant = _tenant AND id = _session AND s.changes > manifested FOR NO KEY UPDATE;
    IF NOT FOUND THEN RETURN; END IF;
    version := next_manifest(_tenant, _session);
    SELECT coalesce(jsonb_agg(s ORDER BY last_seq), '[]') INTO segments
    FROM segments s WHERE tenant = _tenant AND session = _session;
    INSERT INTO manifests
    VALUES (_tenant, _session, version, ARRAY(SELECT s ->> 'object' FROM jsonb_array_elements(segments) AS s), image);
    RETURN NEXT;
END $$;

-- The manifest is in the bucket, so those before it are garbage.
CREATE FUNCTION finish_manifest(_tenant text, _session text, _version bigint, _changes bigint) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE sessions SET manifested = greatest(manifested, _changes) WHERE tenant = _tenant AND id = _session
        AND NOT EXISTS (SELECT FROM manifests WHERE tenant = _tenant AND session = _session AND version > _version);
    UPDATE manifests SET written = true WHERE tenant = _tenant AND session = _session AND version = _version;
    WITH older AS (
        DELETE FROM manifests WHERE tenant = _tenant AND session = _session AND version < _version RETURNING version
    ) INSERT INTO objects SELECT _tenant, format('manifests/%s.%s', _session, version), 0, now() FROM older
    ON CONFLICT DO NOTHING;
END $$;

CREATE FUNCTION delete_session(_tenant text, _session text, _writer jsonb, _channel text, OUT outcome text)
LANGUAGE plpgsql AS $$
DECLARE
    _objects text[];
BEGIN
    outcome := enter(_tenant, _session, _writer);
    IF outcome <> 'done' THEN RETURN; END IF;
    _objects := ARRAY(SELECT object FROM segments WHERE tenant = _tenant AND session = _session);
    DELETE FROM sessions WHERE tenant = _tenant AND id = _session;
    INSERT INTO manifests (tenant, session, version, tombstone)
    VALUES (_tenant, _session, next_manifest(_tenant, _session), true);
    PERFORM drop_unused(_tenant, _objects), pg_notify(_channel, '');
END $$;

-- Brings a session back from its manifest, and queues it if it was running or has a timer.
CREATE FUNCTION restore_session(_tenant text, _session text, _version bigint, _state jsonb, _line jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    _image bytea := decode(_state ->> 'image', 'hex');
BEGIN
    INSERT INTO sessions (tenant, id, head_seq, head_digest, image, base_seq, checkpoint_seq, manifested)
    VALUES (_tenant, _session, (_state #>> '{head,seq}')::bigint, decode(_state #>> '{head,digest}', 'hex'), _image,
        (_state ->> 'base_seq')::bigint, (_state ->> 'checkpoint_seq')::bigint, 1)
    ON CONFLICT DO NOTHING;
    IF NOT FOUND THEN RETURN; END IF;
    PERFORM add_segments(_tenant, _session, _state -> 'segments');
    IF _line IS NOT NULL THEN PERFORM set_summary(_tenant, _session, _line); END IF;
    INSERT INTO manifests (tenant, session, version, segments, image, written) VALUES (_tenant, _session, _version,
        ARRAY(SELECT object FROM segments WHERE tenant = _tenant AND session = _session), _image, true);
    INSERT INTO leases (tenant, session, due_at)
    SELECT tenant, id, CASE WHEN status = 'running' THEN now() ELSE to_timestamp(least(wake_at / 1000.0, 1e12)) END
    FROM sessions WHERE tenant = _tenant AND id = _session AND (status = 'running' OR wake_at IS NOT NULL)
    ON CONFLICT DO NOTHING;
END $$;

CREATE FUNCTION sweep_blobs(_tenant text, _needed bytea[], _unused bytea[], _horizon timestamptz, _grace float8)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM blobs WHERE tenant = _tenant AND digest = ANY (_needed || _unused) ORDER BY digest FOR UPDATE;
    UPDATE blobs SET unreached_at = NULL WHERE tenant = _tenant AND digest = ANY (_needed);
    UPDATE blobs SET unreached_at = now()
    WHERE tenant = _tenant AND digest = ANY (_unused) AND touched_at < _horizon AND unreached_at IS NULL;
    DELETE FROM blobs WHERE tenant = _tenant AND digest = ANY (_unused) AND touched_at < _horizon
        AND unreached_at <= now() - make_interval(secs => _grace);
END $$;

-- The places, from 1, of the listed objects that may be deleted. A manifest may only if a later one is written.
CREATE FUNCTION claim_orphans(_tenant text, _names text[], _sessions text[], _versions bigint[], _dry_run boolean)
RETURNS SETOF bigint LANGUAGE plpgsql AS $$
DECLARE
    _listed record;
BEGIN
    FOR _listed IN SELECT * FROM unnest(_names, _sessions, _versions) WITH ORDINALITY AS l (name, session, version, place)
    LOOP
        CONTINUE WHEN EXISTS (SELECT FROM objects WHERE tenant = _tenant AND name = _listed.name AND NOT orphan);
        IF _listed.session IS NOT NULL THEN
            CONTINUE WHEN NOT EXISTS (SELECT FROM manifests
                WHERE tenant = _tenant AND session = _listed.session AND version > _listed.version AND written);
        ELSIF NOT _dry_run THEN
            INSERT INTO objects (tenant, name, bytes, orphan) VALUES (_tenant, _listed.name, 0, true)
            ON CONFLICT (tenant, name) DO UPDATE SET orphan = true WHERE objects.orphan;
            CONTINUE WHEN NOT FOUND;
        END IF;
        RETURN NEXT _listed.place;
    END LOOP;
END $$;
