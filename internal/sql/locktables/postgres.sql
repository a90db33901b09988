-- A row is one request for a lock. ticket is its sequence number, which orders the requests for a name.
-- linger is how long the row stays after it expires, so that an INSERT which arrives late does nothing.
CREATE TABLE IF NOT EXISTS {schema}{table} (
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

CREATE INDEX IF NOT EXISTS {table}_line ON {schema}{table} (name, shared, ticket);

-- Moves the counter up to the clock, and past the sequence numbers of one name.
-- It runs as the table's owner, so that its callers need no right to set the counter to anything else.
CREATE OR REPLACE FUNCTION {schema}{table}_advance(line bytea) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $holdfast_body$
DECLARE
  counter regclass := pg_get_serial_sequence($holdfast${schema}{table}$holdfast$, 'ticket');
  highest bigint;
BEGIN
  -- One at a time, or a slow caller would set the counter back to an earlier reading of the clock.
  PERFORM pg_advisory_xact_lock(1752132709, 0);
  SELECT max(last.ticket) INTO highest FROM (VALUES (0), (1)) AS kind (shared), LATERAL (
    SELECT t.ticket FROM {schema}{table} t WHERE t.name = line AND t.shared = kind.shared ORDER BY t.ticket DESC LIMIT 1
  ) AS last;
  IF nextval(counter) <= GREATEST({clock_seq} - 6250, highest) THEN
    -- The jump is long, so that the numbers which others get meanwhile stay below it.
    PERFORM setval(counter, GREATEST({clock_seq}, highest + 6250));
  END IF;
END $holdfast_body$;

-- Adds claims to their lines. Returns the sequence number of each that holds at once, and 0 for the others.
-- gates has the keys of the names' advisory locks.
-- places has the lease of each claim's place and then, optionally, the AtLeast time of each.
-- The settings keep a plan that was made for an empty table from scanning a full one.
CREATE OR REPLACE FUNCTION {schema}{table}_join(
  gates integer[], ids text[], names bytea[], limits integer[], grants bigint[], places bigint[],
  hosts bytea[], pids bigint[], labels bytea[], OUT tickets bigint[])
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan
AS $holdfast_body$
DECLARE
  lock_key integer;
  locked text;
  clock bigint;
  reader integer;
  holds boolean;
  seq bigint;
  too_low boolean;
  -- At other levels the snapshot is older than the advisory locks, and could miss a row.
  fresh boolean := current_setting('transaction_isolation') = 'read committed';
BEGIN
  -- Until the commit, nobody else adds a row for these names.
  FOREACH lock_key IN ARRAY gates LOOP
    locked := pg_advisory_xact_lock(1752132708, lock_key);
  END LOOP;
  clock := {now};
  FOR i IN 1 .. cardinality(ids) LOOP
    reader := (limits[i] = 2147483647)::integer;
    IF limits[i] = 1 OR reader = 1 THEN
      -- Readers cannot block a reader.
      PERFORM FROM {schema}{table} WHERE name = names[i] AND shared <= 1 - reader LIMIT 1;
      holds := fresh AND NOT FOUND;
    ELSE
      SELECT fresh AND count(*) < LEAST(limits[i], min(max_holders)) INTO holds
      FROM (SELECT max_holders FROM {schema}{table} WHERE name = names[i] LIMIT limits[i]) AS ahead;
    END IF;
    INSERT INTO {schema}{table} (id, name, shared, max_holders, state, since, expires, host, pid, label, at_least)
    VALUES (ids[i], names[i], reader, limits[i], 1 + holds::integer, clock,
      clock + CASE WHEN holds THEN grants[i] ELSE places[i] END, hosts[i], pids[i], labels[i],
      COALESCE(places[cardinality(ids) + i], 0))
    ON CONFLICT DO NOTHING
    RETURNING ticket INTO seq;
    -- A failover or a restore can set the counter back. A low number would repeat a fence, or pass a
    -- live holder. So it is replaced if it is 50 ms (6250 numbers) behind the clock, or not last in its line.
    IF FOUND THEN
      too_low := seq < {clock_seq} - 6250;
      IF NOT too_low AND NOT (holds AND limits[i] = 1) THEN
        PERFORM FROM {schema}{table} WHERE name = names[i] AND shared IN (0, 1) AND ticket >= seq AND id <> ids[i] LIMIT 1;
        too_low := FOUND;
      END IF;
      IF too_low THEN
        PERFORM {schema}{table}_advance(names[i]);
        UPDATE {schema}{table} SET ticket = DEFAULT WHERE id = ids[i] RETURNING ticket INTO seq;
      END IF;
    END IF;
    tickets[i] := CASE WHEN holds AND seq IS NOT NULL THEN seq ELSE 0 END;
  END LOOP;
END $holdfast_body$;

-- Does for one exclusive claim what _join does, and sooner if its name is free.
CREATE OR REPLACE FUNCTION {schema}{table}_take(
  lock_key integer, claim text, line bytea, grant_lease bigint, place_lease bigint,
  its_host bytea, its_pid bigint, its_label bytea, OUT seq bigint)
LANGUAGE plpgsql SET enable_seqscan = off
AS $holdfast_body$
DECLARE
  locked text := pg_advisory_xact_lock(1752132708, lock_key);
  clock bigint := {now};
BEGIN
  INSERT INTO {schema}{table} (id, name, shared, max_holders, state, since, expires, host, pid, label)
  SELECT claim, line, 0, 1, 2, clock, clock + grant_lease, its_host, its_pid, its_label
  WHERE current_setting('transaction_isolation') = 'read committed' AND NOT EXISTS (SELECT FROM {schema}{table} WHERE name = line)
  ON CONFLICT DO NOTHING
  RETURNING ticket INTO seq;
  IF NOT FOUND THEN
    seq := ({schema}{table}_join(ARRAY[lock_key], ARRAY[claim], ARRAY[line], ARRAY[1], ARRAY[grant_lease], ARRAY[place_lease],
      ARRAY[its_host], ARRAY[its_pid], ARRAY[its_label]))[1];
  ELSIF seq < {clock_seq} - 6250 THEN
    PERFORM {schema}{table}_advance(line);
    UPDATE {schema}{table} SET ticket = DEFAULT WHERE id = claim RETURNING ticket INTO seq;
  END IF;
END $holdfast_body$;

-- Returns the first readers and the first other claims of each name, and the claims that have the ids.
CREATE OR REPLACE FUNCTION {schema}{table}_heads(names bytea[], depths integer[], ids text[])
RETURNS TABLE (id text, name bytea, ticket bigint, max_holders integer, state smallint, since bigint, expires bigint)
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET plan_cache_mode = force_generic_plan
AS $holdfast_body$
DECLARE
  clock bigint := {now};
BEGIN
  RETURN QUERY
  SELECT c.id, c.name, c.ticket, c.max_holders, c.state, c.since, c.expires
  FROM unnest(names, depths) AS head (name, depth), (VALUES (0), (1)) AS kind (shared), LATERAL (
    SELECT * FROM {schema}{table} t WHERE t.name = head.name AND t.shared = kind.shared AND (t.linger = 0 OR t.expires > clock)
    ORDER BY t.ticket LIMIT head.depth
  ) AS c
  UNION ALL
  SELECT c.id, c.name, c.ticket, c.max_holders, c.state, c.since, c.expires FROM {schema}{table} c WHERE c.id = ANY (ids);
END $holdfast_body$;

-- Deletes claims that have not expired, and returns their ids.
CREATE OR REPLACE FUNCTION {schema}{table}_leave(ids text[])
RETURNS SETOF text
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan
AS $holdfast_body$
DECLARE
  clock bigint := {now};
BEGIN
  RETURN QUERY DELETE FROM {schema}{table} WHERE id = ANY (ids) AND expires > clock AND linger = 0 RETURNING id;
END $holdfast_body$;
