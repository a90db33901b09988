package storeurl

import (
	"errors"

	"github.com/holdfast-lock/holdfast/internal/redis/redisurl"
	"github.com/holdfast-lock/holdfast/redlock"
	"github.com/holdfast-lock/holdfast/store"
)

func openRedlock(rawURL string) (store.Store, func() error, error) {
	config, err := redisurl.Parse(rawURL)
	if err != nil {
		return nil, nil, err
	}
	var options []redlock.Option
	if config.Prefix != nil {
		options = append(options, redlock.Prefix(*config.Prefix))
	}
	if config.MaxTTL > 0 {
		options = append(options, redlock.MaxTTL(config.MaxTTL))
	}
	if config.NodeTimeout > 0 {
		options = append(options, redlock.NodeTimeout(config.NodeTimeout))
	}
	if config.Interop {
		options = append(options, redlock.Interop())
	}
	if config.AllowEviction {
		options = append(options, redlock.AllowEviction())
	}
	clients := config.Clients()
	return redlock.New(clients, options...), func() (err error) {
		for _, client := range clients {
			err = errors.Join(err, client.Close())
		}
		return err
	}, nil
}
