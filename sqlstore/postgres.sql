CREATE TABLE IF NOT EXISTS {table} (
  id          text COLLATE "C" PRIMARY KEY,
  name        bytea NOT NULL,
  shared      smallint NOT NULL,
  ticket      bigint GENERATED ALWAYS AS IDENTITY (CACHE 1),
  max_holders integer NOT NULL,
  state       smallint NOT NULL,
  since       bigint NOT NULL,
  expires     bigint NOT NULL,
  linger      bigint NOT NULL DEFAULT 0,
  host        bytea NOT NULL,
  pid         bigint NOT NULL,
  label       bytea NOT NULL
) WITH (vacuum_truncate = false);

CREATE INDEX IF NOT EXISTS {table}_line ON {table} (name, shared, ticket);

-- Adds claims to their lines. Returns the ticket of each that holds at once, and 0 for the others.
-- The settings keep a plan that was made for an empty table from scanning a full one.
CREATE OR REPLACE FUNCTION {table}_join(
  gates integer[], ids text[], names bytea[], limits integer[], grants bigint[], places bigint[],
  hosts bytea[], pids bigint[], labels bytea[], OUT tickets bigint[])
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
  gate integer;
  locked text;
  clock bigint;
  reader integer;
  holds boolean;
  drawn bigint;
  -- At other levels the snapshot is older than the gates, and could miss a row.
  fresh boolean := current_setting('transaction_isolation') = 'read committed';
BEGIN
  -- Until the commit, nobody else draws a ticket for these names.
  FOREACH gate IN ARRAY gates LOOP
    locked := pg_advisory_xact_lock(1752132708, gate);
  END LOOP;
  clock := {now};
  FOR i IN 1 .. cardinality(ids) LOOP
    reader := (limits[i] = 2147483647)::integer;
    IF limits[i] = 1 OR reader = 1 THEN
      -- Readers cannot block a reader.
      PERFORM FROM {table} WHERE name = names[i] AND shared <= 1 - reader LIMIT 1;
      holds := fresh AND NOT FOUND;
    ELSE
      SELECT fresh AND count(*) < LEAST(limits[i], min(max_holders)) INTO holds
      FROM (SELECT max_holders FROM {table} WHERE name = names[i] LIMIT limits[i]) AS ahead;
    END IF;
    INSERT INTO {table} (id, name, shared, max_holders, state, since, expires, host, pid, label)
    VALUES (ids[i], names[i], reader, limits[i], 1 + holds::integer, clock,
      clock + CASE WHEN holds THEN grants[i] ELSE places[i] END, hosts[i], pids[i], labels[i])
    ON CONFLICT DO NOTHING
    RETURNING ticket INTO drawn;
    tickets[i] := CASE WHEN holds AND FOUND THEN drawn ELSE 0 END;
  END LOOP;
END $$;

-- Returns the first readers and the first other claims of each name, and the claims that have the ids.
CREATE OR REPLACE FUNCTION {table}_heads(names bytea[], depths integer[], ids text[])
RETURNS TABLE (id text, name bytea, ticket bigint, max_holders integer, state smallint, since bigint, expires bigint)
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
  clock bigint := {now};
BEGIN
  RETURN QUERY
  SELECT c.id, c.name, c.ticket, c.max_holders, c.state, c.since, c.expires
  FROM unnest(names, depths) AS head (name, depth), (VALUES (0), (1)) AS kind (shared), LATERAL (
    SELECT * FROM {table} t WHERE t.name = head.name AND t.shared = kind.shared AND (t.linger = 0 OR t.expires > clock)
    ORDER BY t.ticket LIMIT head.depth
  ) AS c
  UNION ALL
  SELECT c.id, c.name, c.ticket, c.max_holders, c.state, c.since, c.expires FROM {table} c WHERE c.id = ANY (ids);
END $$;

-- Deletes claims that have not expired, and returns their ids.
CREATE OR REPLACE FUNCTION {table}_leave(ids text[])
RETURNS SETOF text
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
  clock bigint := {now};
BEGIN
  RETURN QUERY DELETE FROM {table} WHERE id = ANY (ids) AND expires > clock AND linger = 0 RETURNING id;
END $$;
