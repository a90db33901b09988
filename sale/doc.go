// Package sale sells a limited stock to a crowd, on Redis.
//
// Redis is the authority. One script decides a purchase: it looks for an earlier
// order with the same key, checks the window, the buyer's limit and the stock,
// then deducts, records the order and appends it to a stream. Purchases that
// arrive together share a script. No lock is involved.
//
// An answer is given only once the replicas have what it rests on. Without that
// the outcome is unknown, never a refusal, and a retry with the same key finds
// out. An order's id comes from the sale's incarnation, the buyer and the key, so
// a retry names the same order on whichever server it lands.
//
// A sale may be split into segments, which a Cluster spreads over its primaries.
// A buyer belongs to one segment. A segment that runs short pulls units from the
// others by cumulative counts of what was sent and received, so any process can
// repeat or finish a transfer.
//
// [Shop.Consume] delivers each change to an order at least once. Package
// sqlorders builds on it to keep orders in SQL, and package salehttp serves a
// shop over HTTP.
package sale
