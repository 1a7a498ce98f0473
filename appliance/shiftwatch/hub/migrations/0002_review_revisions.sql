-- 0 means that the gateway has never set the value. A 0.1.0 gateway leaves both columns NULL.
ALTER TABLE events ADD verdict_revision bigint, ADD pin_revision bigint;
GRANT INSERT (verdict_revision, pin_revision), UPDATE (verdict_revision, pin_revision)
    ON events TO shiftwatch_gateway;

-- A gateway that was restored from a backup sends its older reviews again.
CREATE FUNCTION ignore_outdated_review() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    IF NEW.verdict_revision < coalesce(OLD.verdict_revision, 1) THEN
        NEW.verdict_revision := OLD.verdict_revision;
        NEW.gateway_verdict := OLD.gateway_verdict;
        NEW.gateway_verdict_label := OLD.gateway_verdict_label;
    END IF;
    IF NEW.pin_revision < coalesce(OLD.pin_revision, 1) THEN
        NEW.pin_revision := OLD.pin_revision;
        NEW.gateway_pinned := OLD.gateway_pinned;
    END IF;
    RETURN NEW;
END $$;
-- Triggers fire in name order, so this one precedes `retake`.
CREATE TRIGGER ignore_outdated_review BEFORE UPDATE OF verdict_revision, pin_revision ON events
    FOR EACH ROW EXECUTE FUNCTION ignore_outdated_review();

CREATE TABLE deletions (
    site words,
    camera words,
    cause text NOT NULL DEFAULT 'age',
    started_at moment NOT NULL,
    ended_at moment NOT NULL,
    PRIMARY KEY (site, camera)
);

-- `+shiftwatch_gateway` in pg_hba.conf matches indirect members, which included the owner.
DO $$ DECLARE gateway_role text; BEGIN
    FOR gateway_role IN SELECT gateway FROM gateways WHERE to_regrole(gateway) IS NOT NULL LOOP
        EXECUTE format('REVOKE %I FROM CURRENT_USER', gateway_role);
    END LOOP;
END $$;
