ALTER TABLE events
    ADD objects text COLLATE "C" NOT NULL DEFAULT '' CHECK (objects ~ '^[a-z ]{0,200}$'),
    ADD embedding bytea CHECK (length(embedding) <= 8192),
    ADD tracks text CHECK (length(tracks) <= 200000 AND jsonb_typeof(tracks::jsonb) = 'array'),
    ADD zones text CHECK (length(zones) <= 200000 AND jsonb_typeof(zones::jsonb) = 'array'),
    ADD rule words,
    DROP CONSTRAINT events_kind_check,
    ADD CHECK (kind IN ('anomaly', 'rule', 'tamper', 'offline'));
GRANT INSERT (objects, embedding, tracks, zones, rule),
    UPDATE (objects, embedding, tracks, zones, rule)
    ON events TO shiftwatch_gateway;

DROP INDEX events_newest_idx, events_rarest_idx;
CREATE INDEX events_newest_idx ON events (started_at, id)
    INCLUDE (score, site, camera, label, kind, verdict, pinned, objects, rule);
CREATE INDEX events_rarest_idx ON events (score, id)
    INCLUDE (started_at, site, camera, label, kind, verdict, pinned, objects, rule);
