package storeurl

import (
	"github.com/holdfast-lock/holdfast/redisstore"
	"github.com/holdfast-lock/holdfast/store"
)

func openRedis(rawURL string) (store.Store, func() error, error) {
	s, err := redisstore.Open(rawURL)
	return s, func() error { return nil }, err // the store closes its own connections
}
