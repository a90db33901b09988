// Package sale sells a limited stock to a crowd, on Redis.
//
// One script decides a purchase: it looks for an earlier order with the same key,
// checks the window, the buyer's limit and the stock, then deducts, records the order
// and appends it to a log. Purchases that arrive together share a script. No lock is
// involved. An order's id comes from the sale's incarnation, the buyer and the key, so
// a retry names the same order on whichever server it lands.
//
// Redis decides, but it can forget. With a database (see [Shop.Guard]) a buyer hears
// yes only once the database has the log up to that purchase. The database takes an
// entry only if it follows the last one that it has. So a Redis that has gone back in
// time can store nothing, and says yes to nobody, until the shop has loaded the sale
// from the database again, which it does by itself. A refusal waits for no commit, but is
// passed on only if Redis has just been seen to agree with the database.
//
// Without a database an answer waits for every replica, and a restart of Redis halts
// the sale until an operator resumes it.
//
// A sale may be split into segments, which a Cluster spreads over its primaries. Each
// has its own log. A buyer belongs to one segment, and a segment that runs short pulls
// units from the others.
//
// [Shop.Events] reads every stored change once, and [Shop.Consume] delivers changes
// to a group of workers. Package sqlorders is the database for PostgreSQL, MySQL and
// SQLite, and package salehttp serves a shop over HTTP.
//
// The files are named by job: buy and order for trade, lifecycle for an operator's
// changes, store and recover for the database, consume for the consumer groups, and
// segment for the keys and scripts. store_writer.go says how a purchase is committed.
package sale
