CREATE TABLE IF NOT EXISTS {table} (
  name        BLOB NOT NULL,
  max_holders INTEGER NOT NULL,
  id          TEXT NOT NULL,
  ticket      INTEGER PRIMARY KEY AUTOINCREMENT,
  state       INTEGER NOT NULL,
  since       INTEGER NOT NULL,
  expires     INTEGER NOT NULL,
  linger      INTEGER NOT NULL DEFAULT 0,
  host        BLOB NOT NULL,
  pid         INTEGER NOT NULL,
  label       BLOB NOT NULL,
  UNIQUE (name, max_holders, id)
);
