CREATE TABLE IF NOT EXISTS {schema}{table} (
  id          VARBINARY(32) NOT NULL PRIMARY KEY,
  name        VARBINARY(512) NOT NULL,
  shared      SMALLINT NOT NULL,
  ticket      BIGINT NOT NULL AUTO_INCREMENT,
  max_holders INT NOT NULL,
  state       SMALLINT NOT NULL,
  since       BIGINT NOT NULL,
  expires     BIGINT NOT NULL,
  linger      BIGINT NOT NULL DEFAULT 0,
  host        VARBINARY(512) NOT NULL,
  pid         BIGINT NOT NULL,
  label       VARBINARY(512) NOT NULL,
  KEY line (name, shared, ticket),
  KEY (ticket)
) ENGINE=InnoDB ROW_FORMAT=DYNAMIC;

-- The mutex of all names. An INSERT locks this row before it looks at a line or takes a sequence number, and until it commits.
CREATE TABLE IF NOT EXISTS {schema}{table}_gate (zero INT NOT NULL PRIMARY KEY) ENGINE=InnoDB;

INSERT INTO {schema}{table}_gate VALUES (0) ON DUPLICATE KEY UPDATE zero = zero;

-- The mutexes of single names, by their hash. An INSERT that locks these needs only a shared lock on the gate.
CREATE TABLE IF NOT EXISTS {schema}{table}_stripes (stripe INT NOT NULL PRIMARY KEY) ENGINE=InnoDB;

INSERT IGNORE INTO {schema}{table}_stripes
  WITH RECURSIVE numbers (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers WHERE n < 63)
  SELECT high.n * 64 + low.n FROM numbers high, numbers low ORDER BY 1;
