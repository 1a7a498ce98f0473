-- A gateway may be stolen, so nothing that it sends may break a page or a terminal.
CREATE DOMAIN words AS text COLLATE "C"
    CHECK (length(VALUE) <= 4096 AND VALUE !~ '[\u0001-\u001f\u007f-\u009f]');
CREATE DOMAIN finite AS float8 CHECK (abs(VALUE) < 1e30);
CREATE DOMAIN moment AS float8 CHECK (VALUE BETWEEN -1e10 AND 2.5e11);
CREATE DOMAIN row_id AS text COLLATE "C" CHECK (VALUE ~ '^[0-9a-f-]+$' AND length(VALUE) <= 36);

CREATE FUNCTION hub_time() RETURNS float8 LANGUAGE sql STABLE RETURN extract(epoch FROM now());

CREATE TABLE settings (retention_days float8 NOT NULL CHECK (retention_days > 0));
INSERT INTO settings VALUES (90);

CREATE TABLE gateways (
    gateway text COLLATE "C" PRIMARY KEY,  -- its role; all have names of one length
    site words NOT NULL UNIQUE,
    revoked boolean NOT NULL DEFAULT false,
    seen_at float8,
    -- The rest is the gateway's own report.
    marks jsonb NOT NULL DEFAULT '{}',  -- by database id: the revision up to which it is copied
    behind boolean NOT NULL DEFAULT false,
    problem words,
    page words CHECK (page ~ '^https?://'),
    cameras jsonb NOT NULL DEFAULT '[]' CHECK (jsonb_array_length(cameras) <= 128),
    under_way text[] NOT NULL DEFAULT '{}'
);

CREATE FUNCTION own_site() RETURNS text LANGUAGE sql STABLE SECURITY DEFINER
    RETURN (SELECT site FROM gateways WHERE gateway = session_user::text COLLATE "C" AND NOT revoked);

CREATE TABLE cameras (
    site words NOT NULL,
    name words NOT NULL,
    state words NOT NULL,
    detail words,
    frames_analysed bigint NOT NULL,
    frames_dropped bigint NOT NULL,
    PRIMARY KEY (site, name)
);

-- Every key holds the role, which a gateway cannot set. So its rows can neither collide with
-- another gateway's nor refer to them.
CREATE TABLE events (
    id text COLLATE "C" PRIMARY KEY,
    gateway text COLLATE "C" NOT NULL DEFAULT session_user,
    source_id row_id NOT NULL,
    site words NOT NULL DEFAULT own_site(),
    camera words NOT NULL,
    kind words NOT NULL CHECK (kind IN ('anomaly', 'tamper', 'offline')),
    label words NOT NULL,
    reason words NOT NULL,
    place words,
    score finite NOT NULL,
    per_day finite,
    started_at moment NOT NULL,
    ended_at moment NOT NULL,
    ongoing boolean NOT NULL,
    frames integer NOT NULL,
    best_frame integer,
    clip words,
    file words CHECK (file IS NULL OR start_s + end_s IS NOT NULL),
    start_s finite,
    end_s finite,
    verdict words CHECK (verdict IN ('real', 'false')),
    verdict_label words,
    pinned boolean NOT NULL,
    gateway_verdict words CHECK (gateway_verdict IN ('real', 'false')),
    gateway_verdict_label words,
    gateway_pinned boolean NOT NULL,
    judged_here boolean NOT NULL DEFAULT false,
    pinned_here boolean NOT NULL DEFAULT false,
    held integer[],  -- the frames that were here before the last copy, which need not be sent
    received_at float8 NOT NULL DEFAULT hub_time(),
    arrival bigint NOT NULL,
    UNIQUE (gateway, source_id)
);
CREATE INDEX ON events (arrival);
CREATE INDEX ON events (received_at);
-- A walk in either order can apply any filter without visiting the table, once that is vacuumed.
CREATE INDEX events_newest_idx ON events (started_at, id)
    INCLUDE (score, site, camera, label, kind, verdict, pinned);
CREATE INDEX events_rarest_idx ON events (score, id)
    INCLUDE (started_at, site, camera, label, kind, verdict, pinned);
ALTER TABLE events SET (autovacuum_vacuum_insert_scale_factor = 0.01,
    autovacuum_vacuum_scale_factor = 0.02, autovacuum_analyze_scale_factor = 0.02);
CREATE INDEX ON events (site, started_at);
CREATE INDEX ON events (camera, started_at);
CREATE INDEX ON events (label, started_at);
CREATE INDEX ON events (label, score, id);
CREATE INDEX ON events (kind, started_at) WHERE kind <> 'anomaly';
CREATE INDEX ON events (kind, score, id) WHERE kind <> 'anomaly';
CREATE INDEX ON events (verdict, started_at) WHERE verdict IS NOT NULL;
CREATE INDEX ON events (started_at) WHERE pinned;
CREATE INDEX ON events (ended_at) WHERE ended_at - started_at > 600;
CREATE INDEX ON events (gateway) WHERE ongoing;
CREATE STATISTICS events_sorts (mcv) ON kind, label FROM events;
CREATE STATISTICS events_places (mcv) ON site, camera FROM events;
CREATE SEQUENCE arrivals MINVALUE 0 MAXVALUE 65535 CYCLE;

CREATE TABLE frames (
    source_id row_id NOT NULL,
    gateway text COLLATE "C" NOT NULL DEFAULT session_user,
    event_id text COLLATE "C" GENERATED ALWAYS AS (source_id || '-' || gateway) STORED
        REFERENCES events ON DELETE CASCADE,
    number integer,
    taken_at moment NOT NULL,
    score finite NOT NULL,
    regularity finite NOT NULL,
    p_anomaly finite NOT NULL,
    region_left finite NOT NULL,
    region_top finite NOT NULL,
    region_right finite NOT NULL,
    region_bottom finite NOT NULL,
    jpeg bytea NOT NULL CHECK (length(jpeg) <= 8000000),
    PRIMARY KEY (event_id, number)
);
ALTER TABLE frames ALTER jpeg SET STORAGE EXTERNAL;  -- it would not compress

CREATE TABLE coverage (
    gateway text COLLATE "C" DEFAULT session_user,
    source_id row_id,
    site words NOT NULL DEFAULT own_site(),
    camera words NOT NULL,
    state words NOT NULL,
    detail words,
    started_at moment NOT NULL,
    ended_at moment NOT NULL,
    received_at float8 NOT NULL DEFAULT hub_time(),
    PRIMARY KEY (gateway, source_id)
);
CREATE INDEX ON coverage (site, camera, ended_at);

-- What retention has taken, so that a gateway which still has it does not bring it back.
CREATE TABLE expired (id text COLLATE "C" PRIMARY KEY);

CREATE FUNCTION take_event() RETURNS trigger LANGUAGE plpgsql
SECURITY DEFINER SET search_path = public, pg_temp AS $$ BEGIN
    NEW.id := NEW.source_id || '-' || NEW.gateway;
    IF EXISTS (SELECT FROM expired WHERE id = NEW.id) THEN RETURN NULL; END IF;
    -- By transaction, so that store/feed.py can tell below which number no more will come.
    NEW.arrival := pg_current_xact_id()::text::bigint * 65536 + nextval('arrivals');
    NEW.verdict := NEW.gateway_verdict;
    NEW.verdict_label := NEW.gateway_verdict_label;
    NEW.pinned := NEW.gateway_pinned;
    RETURN NEW;
END $$;
CREATE TRIGGER take BEFORE INSERT ON events FOR EACH ROW EXECUTE FUNCTION take_event();

CREATE FUNCTION retake_event() RETURNS trigger LANGUAGE plpgsql
SECURITY DEFINER SET search_path = public, pg_temp AS $$ BEGIN
    IF NOT OLD.judged_here AND (NEW.gateway_verdict, NEW.gateway_verdict_label)
            IS DISTINCT FROM (OLD.gateway_verdict, OLD.gateway_verdict_label) THEN
        NEW.verdict := NEW.gateway_verdict;
        NEW.verdict_label := NEW.gateway_verdict_label;
    END IF;
    IF NOT OLD.pinned_here AND NEW.gateway_pinned <> OLD.gateway_pinned THEN
        NEW.pinned := NEW.gateway_pinned;
    END IF;
    IF NEW.started_at <> OLD.started_at THEN  -- the gateway has repaired its clock
        UPDATE frames SET taken_at = taken_at + (NEW.started_at - OLD.started_at)
        WHERE event_id = OLD.id;
    END IF;
    IF NEW.frames < OLD.frames THEN  -- it has been restored from before the event's end
        NEW.frames := OLD.frames;
        NEW.best_frame := OLD.best_frame;
        NEW.score := OLD.score;
        NEW.ended_at := NEW.started_at + (OLD.ended_at - OLD.started_at);
    END IF;
    NEW.held := ARRAY(SELECT number FROM frames WHERE event_id = OLD.id);
    RETURN NEW;
END $$;
CREATE TRIGGER retake BEFORE UPDATE OF gateway_pinned ON events
    FOR EACH ROW EXECUTE FUNCTION retake_event();

CREATE FUNCTION review_event() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    IF TG_NAME = 'judge' THEN NEW.judged_here := NEW.verdict IS NOT NULL; END IF;
    IF TG_NAME = 'pin' THEN NEW.pinned_here := NEW.pinned; END IF;
    RETURN NEW;
END $$;
CREATE TRIGGER judge BEFORE UPDATE OF verdict ON events FOR EACH ROW EXECUTE FUNCTION review_event();
CREATE TRIGGER pin BEFORE UPDATE OF pinned ON events FOR EACH ROW EXECUTE FUNCTION review_event();

CREATE FUNCTION retake_coverage() RETURNS trigger LANGUAGE plpgsql
SET search_path = public, pg_temp AS $$ BEGIN
    IF NEW.ended_at > OLD.ended_at THEN NEW.received_at := hub_time(); END IF;
    -- A span only grows, whatever an old backup says of it.
    NEW.ended_at := greatest(NEW.ended_at, OLD.ended_at + (NEW.started_at - OLD.started_at));
    RETURN NEW;
END $$;
CREATE TRIGGER retake BEFORE UPDATE OF ended_at ON coverage
    FOR EACH ROW EXECUTE FUNCTION retake_coverage();

CREATE FUNCTION take_report() RETURNS trigger LANGUAGE plpgsql
SECURITY DEFINER SET search_path = public, pg_temp AS $$ BEGIN
    NEW.seen_at := hub_time();
    DELETE FROM cameras WHERE site = OLD.site;
    INSERT INTO cameras SELECT OLD.site, name, state, detail, frames_analysed, frames_dropped
    FROM jsonb_populate_recordset(NULL::record, NEW.cameras)
        AS (name text, state text, detail text, frames_analysed bigint, frames_dropped bigint);
    IF NOT NEW.behind THEN  -- these will never be told of again: their database is gone
        UPDATE events SET ongoing = false
        WHERE gateway = OLD.gateway AND ongoing AND source_id <> ALL (NEW.under_way);
    END IF;
    RETURN NEW;
END $$;
CREATE TRIGGER take BEFORE UPDATE OF cameras ON gateways FOR EACH ROW EXECUTE FUNCTION take_report();

DO $$ BEGIN
    IF to_regrole('shiftwatch_gateway') IS NULL THEN CREATE ROLE shiftwatch_gateway; END IF;
    EXECUTE format('REVOKE ALL ON DATABASE %I FROM PUBLIC', current_database());
    EXECUTE format('GRANT CONNECT ON DATABASE %I TO shiftwatch_gateway', current_database());
END $$;
REVOKE CREATE ON SCHEMA public FROM PUBLIC;
REVOKE ALL ON FUNCTION own_site, take_event, retake_event, take_report FROM PUBLIC;
GRANT EXECUTE ON FUNCTION own_site TO shiftwatch_gateway;

ALTER TABLE gateways ENABLE ROW LEVEL SECURITY;
ALTER TABLE events ENABLE ROW LEVEL SECURITY;
ALTER TABLE frames ENABLE ROW LEVEL SECURITY;
ALTER TABLE coverage ENABLE ROW LEVEL SECURITY;
CREATE POLICY own ON gateways USING (gateway = session_user::text COLLATE "C" AND NOT revoked);
CREATE POLICY own ON events USING (gateway = session_user::text COLLATE "C");
CREATE POLICY own ON frames USING (gateway = session_user::text COLLATE "C");
CREATE POLICY own ON coverage USING (gateway = session_user::text COLLATE "C");

-- By column, and nothing of substance to read: EXPLAIN tells how many hidden rows match a
-- condition on any column that may be read, and a right to a whole table is a right to lock it.
GRANT SELECT (version_num) ON alembic_version TO shiftwatch_gateway;
GRANT SELECT (marks), UPDATE (marks, behind, problem, page, cameras, under_way)
    ON gateways TO shiftwatch_gateway;
GRANT SELECT (gateway, source_id, held),
    INSERT (source_id, camera, kind, label, reason, place, score, per_day, started_at, ended_at,
        ongoing, frames, best_frame, clip, file, start_s, end_s,
        gateway_verdict, gateway_verdict_label, gateway_pinned),
    UPDATE (camera, kind, label, reason, place, score, per_day, started_at, ended_at,
        ongoing, frames, best_frame, clip, file, start_s, end_s,
        gateway_verdict, gateway_verdict_label, gateway_pinned)
    ON events TO shiftwatch_gateway;
GRANT INSERT (source_id, number, taken_at, score, regularity, p_anomaly,
        region_left, region_top, region_right, region_bottom, jpeg)
    ON frames TO shiftwatch_gateway;
GRANT SELECT (gateway, source_id), INSERT (source_id, camera, state, detail, started_at, ended_at),
    UPDATE (camera, state, detail, started_at, ended_at)
    ON coverage TO shiftwatch_gateway;
-- The planner's estimates would show samples of these.
ALTER TABLE gateways ALTER marks SET STATISTICS 0;
ALTER TABLE events ALTER source_id SET STATISTICS 0, ALTER held SET STATISTICS 0;
ALTER TABLE coverage ALTER source_id SET STATISTICS 0;
