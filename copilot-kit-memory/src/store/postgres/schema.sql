-- An absent tenant or user is the empty string. Keys sort by their bytes. Values are bytes,
-- because text cannot hold NUL.
CREATE TABLE copilot_kit_records (
    kind text COLLATE "C", tenant text COLLATE "C", person text COLLATE "C", id text COLLATE "C",
    version bigint NOT NULL, expires timestamptz, value bytea NOT NULL,
    PRIMARY KEY (kind, tenant, person, id));
-- For forgetting. It has the whole key, since the planner may choose it to find one record too.
CREATE INDEX ON copilot_kit_records (tenant, person, kind, id);
CREATE INDEX ON copilot_kit_records (expires) WHERE expires IS NOT NULL;

CREATE TABLE copilot_kit_logs (
    kind text COLLATE "C", tenant text COLLATE "C", person text COLLATE "C", id text COLLATE "C",
    position bigint, entry bytea NOT NULL,
    PRIMARY KEY (tenant, person, kind, id, position));

-- A whole change is one call, so a client that dies or stalls holds no lock. The arrays have one
-- element for each step, and expectations come first. A plan that is made while a table is small
-- is kept while the change fills it, so none may scan one.
CREATE FUNCTION copilot_kit_apply(
    verbs text[], kinds text[], tenants text[], persons text[], ids text[],
    versions bigint[], contents bytea[], ttls float8[], vectors text[]
) RETURNS boolean LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE step record;
BEGIN
    -- Changes to one key take turns, even while it is absent. Locks are taken in order, and an
    -- owner has at most 32.
    PERFORM pg_advisory_xact_lock_shared(hashtext('copilot-kit ' || t))
        FROM (SELECT DISTINCT t FROM unnest(tenants) t ORDER BY 1) tenants;
    PERFORM pg_advisory_xact_lock(owner, share) FROM (
        SELECT DISTINCT hashtext(t || ' ' || p) AS owner, hashtext(i) & 31 AS share
        FROM unnest(tenants, persons, ids) AS keys (t, p, i) ORDER BY 1, 2) locks;

    FOR step IN SELECT * FROM unnest(verbs, kinds, tenants, persons, ids, versions, contents, ttls, vectors)
        AS steps (verb, kind, tenant, person, id, version, content, ttl, vector)
    LOOP
        IF step.verb = 'expect' THEN
            IF step.version IS DISTINCT FROM (
                SELECT version FROM copilot_kit_records
                WHERE (kind, tenant, person, id) = (step.kind, step.tenant, step.person, step.id)
                AND (expires IS NULL OR expires > clock_timestamp()))
            THEN RETURN false; END IF;
        ELSIF step.verb = 'append' THEN
            INSERT INTO copilot_kit_logs
            SELECT step.kind, step.tenant, step.person, step.id, coalesce(max(position) + 1, 0), step.content
            FROM copilot_kit_logs
            WHERE (kind, tenant, person, id) = (step.kind, step.tenant, step.person, step.id);
        ELSE
            -- This takes the record's vector with it.
            DELETE FROM copilot_kit_records
            WHERE (kind, tenant, person, id) = (step.kind, step.tenant, step.person, step.id);
            IF step.verb = 'delete' THEN
                DELETE FROM copilot_kit_logs
                WHERE (kind, tenant, person, id) = (step.kind, step.tenant, step.person, step.id);
            ELSE
                INSERT INTO copilot_kit_records VALUES (step.kind, step.tenant, step.person, step.id,
                    step.version, clock_timestamp() + make_interval(secs => step.ttl), step.content);
            END IF;
            IF step.vector IS NOT NULL THEN
                INSERT INTO copilot_kit_vectors
                VALUES (step.kind, step.tenant, step.person, step.id, step.vector::vector);
            END IF;
        END IF;
    END LOOP;

    -- Last, and past locked rows, so that it never waits.
    DELETE FROM copilot_kit_records WHERE ctid = ANY (ARRAY (
        SELECT ctid FROM copilot_kit_records WHERE expires <= now()
        ORDER BY expires LIMIT 32 FOR UPDATE SKIP LOCKED));
    RETURN true;
END $$;

-- With no person, forgets the whole tenant.
CREATE FUNCTION copilot_kit_forget(of_tenant text, of_person text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('copilot-kit ' || of_tenant));
    IF of_person = '' THEN
        DELETE FROM copilot_kit_records WHERE tenant = of_tenant;
        DELETE FROM copilot_kit_logs WHERE tenant = of_tenant;
    ELSE
        DELETE FROM copilot_kit_records WHERE tenant = of_tenant AND person = of_person;
        DELETE FROM copilot_kit_logs WHERE tenant = of_tenant AND person = of_person;
    END IF;
END $$;

CREATE TABLE copilot_kit_format AS SELECT 1 AS format;
