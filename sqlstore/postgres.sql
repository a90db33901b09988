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

-- Adds claims to their lines. Returns the ticket of each that nothing can block, and 0 for the others.
-- The settings keep a plan that was made for an empty table from scanning a full one.
CREATE OR REPLACE FUNCTION {table}_join(
  gates integer[], names bytea[], limits integer[], ids text[], leases bigint[],
  hosts bytea[], pids bigint[], labels bytea[], OUT tickets bigint[])
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
  gate integer;
  locked text;
  clock bigint;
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
    INSERT INTO {table} (name, max_holders, id, state, since, expires, host, pid, label)
    VALUES (names[i], limits[i], ids[i], 0, clock, clock + leases[i], hosts[i], pids[i], labels[i])
    ON CONFLICT DO NOTHING
    RETURNING CASE WHEN fresh AND NOT EXISTS (
      -- Readers cannot block a reader.
      SELECT FROM {table} WHERE name = names[i] AND max_holders <= 2147483647 - (limits[i] = 2147483647)::integer
    ) THEN ticket END INTO drawn;
    tickets[i] := COALESCE(drawn, 0);
  END LOOP;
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
