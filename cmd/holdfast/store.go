package main

import (
	"os"
	"strings"

	"github.com/spf13/cobra"
)

const storeVariable = "HOLDFAST_STORE"

// storeURL returns the URL in --store or HOLDFAST_STORE, or a usage error.
func storeURL(command *cobra.Command) (string, error) {
	flag := command.Flag("store")
	url := flag.Value.String()
	// An empty --store is an unset shell variable, not a wish for some other store.
	if !flag.Changed {
		url = os.Getenv(storeVariable)
	}
	if url = strings.TrimSpace(url); url == "" {
		return "", usageErrorf("no store: give --store URL or set %s, such as redis://localhost:6379", storeVariable)
	}
	return url, nil
}
