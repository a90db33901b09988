CREATE TABLE IF NOT EXISTS {table} (
  name        bytea NOT NULL,
  max_holders integer NOT NULL,
  id          text COLLATE "C" NOT NULL,
  ticket      bigint GENERATED ALWAYS AS IDENTITY (CACHE 1),
  state       smallint NOT NULL,
  since       bigint NOT NULL,
  expires     bigint NOT NULL,
  linger      bigint NOT NULL DEFAULT 0,
  host        bytea NOT NULL,
  pid         bigint NOT NULL,
  label       bytea NOT NULL,
  PRIMARY KEY (name, max_holders, id)
) WITH (vacuum_truncate = false);

-- Adds claims to their lines, and returns them and the rows of line_names up to line_limits.
-- The settings keep a plan that was made for an empty table from scanning a full one.
CREATE OR REPLACE FUNCTION {table}_join(
  gates integer[], names bytea[], limits integer[], ids text[], leases bigint[],
  hosts bytea[], pids bigint[], labels bytea[], line_names bytea[], line_limits integer[])
RETURNS TABLE (name bytea, max_holders integer, id text, ticket bigint, state smallint, since bigint, expires bigint, now bigint)
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
  gate integer;
  locked text;
  clock bigint;
  -- At other levels the snapshot is older than the gates, and could miss a row.
  current boolean := current_setting('transaction_isolation') = 'read committed';
BEGIN
  -- Until the commit, nobody else draws a ticket for these names.
  FOREACH gate IN ARRAY gates LOOP
    locked := pg_advisory_xact_lock(1752132708, gate);
  END LOOP;
  clock := {now};
  RETURN QUERY
    WITH joined AS (
      INSERT INTO {table} AS t (name, max_holders, id, state, since, expires, host, pid, label)
      SELECT names[i], limits[i], ids[i], 0, clock, clock + leases[i], hosts[i], pids[i], labels[i]
      FROM generate_series(1, cardinality(ids)) i
      ON CONFLICT DO NOTHING
      RETURNING t.name, t.max_holders, t.id, t.ticket, t.state, t.since, t.expires, clock)
    SELECT * FROM joined WHERE current
    UNION ALL
    SELECT ahead.* FROM generate_series(1, cardinality(line_names)) i, LATERAL (
      SELECT t.name, t.max_holders, t.id, t.ticket, t.state, t.since, t.expires, clock FROM {table} t
      WHERE t.name = line_names[i] AND t.max_holders <= line_limits[i] OFFSET 0) ahead
    WHERE current;
END $$;

-- Deletes claims that have not expired, and returns the ids of the others.
CREATE OR REPLACE FUNCTION {table}_leave(names bytea[], limits integer[], ids text[])
RETURNS SETOF text
LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
  clock bigint := {now};
BEGIN
  FOR i IN 1 .. cardinality(ids) LOOP
    DELETE FROM {table}
    WHERE name = names[i] AND max_holders = limits[i] AND id = ids[i] AND expires > clock AND linger = 0;
    IF NOT FOUND THEN
      RETURN NEXT ids[i];
    END IF;
  END LOOP;
END $$;
