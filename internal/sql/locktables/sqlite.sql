CREATE TABLE IF NOT EXISTS {table} (
  id          TEXT NOT NULL UNIQUE,
  name        BLOB NOT NULL,
  shared      INTEGER NOT NULL,
  ticket      INTEGER PRIMARY KEY AUTOINCREMENT,
  max_holders INTEGER NOT NULL,
  state       INTEGER NOT NULL,
  since       INTEGER NOT NULL,
  expires     INTEGER NOT NULL,
  linger      INTEGER NOT NULL DEFAULT 0,
  host        BLOB NOT NULL,
  pid         INTEGER NOT NULL,
  label       BLOB NOT NULL
);

-- Like every index, it ends with the primary key.
CREATE INDEX IF NOT EXISTS {table}_line ON {table} (name, shared);
