package storeurl

import (
	"github.com/holdfast-lock/holdfast/internal/drivers/consensusurl"
	"github.com/holdfast-lock/holdfast/store"
)

func openZooKeeper(rawURL string) (store.Store, func() error, error) {
	config, err := consensusurl.ParseZooKeeper(rawURL)
	if err != nil {
		return nil, nil, err
	}
	return config.Store(config.Addrs...), func() error { return nil }, nil
}

func openEtcd(rawURL string) (store.Store, func() error, error) {
	config, err := consensusurl.ParseEtcd(rawURL)
	if err != nil {
		return nil, nil, err
	}
	return config.Store(config.Addrs...)
}
