CREATE TABLE IF NOT EXISTS {table} (
  name        VARBINARY(512) NOT NULL,
  max_holders INT NOT NULL,
  id          VARBINARY(32) NOT NULL,
  ticket      BIGINT NOT NULL AUTO_INCREMENT,
  state       SMALLINT NOT NULL,
  since       BIGINT NOT NULL,
  expires     BIGINT NOT NULL,
  linger      BIGINT NOT NULL DEFAULT 0,
  host        BLOB NOT NULL,
  pid         BIGINT NOT NULL,
  label       BLOB NOT NULL,
  PRIMARY KEY (name, max_holders, id),
  KEY (ticket)
) ENGINE=InnoDB ROW_FORMAT=DYNAMIC;

-- An INSERT locks this row before it draws its tickets, and until it commits.
CREATE TABLE IF NOT EXISTS {table}_gate (id INT NOT NULL PRIMARY KEY) ENGINE=InnoDB;

INSERT INTO {table}_gate VALUES (0) ON DUPLICATE KEY UPDATE id = id;
