module github.com/holdfast-lock/holdfast/sale/salehttp

go 1.26.0

require (
	github.com/danielgtaylor/huma/v2 v2.40.0
	github.com/holdfast-lock/holdfast v0.0.0-20270104102040-6d1c132322b4
	github.com/redis/go-redis/v9 v9.18.0
)

require (
	github.com/cespare/xxhash/v2 v2.3.0 // indirect
	github.com/dgryski/go-rendezvous v0.0.0-20200823014737-9f7001d12a5f // indirect
	go.uber.org/atomic v1.11.0 // indirect
	golang.org/x/sync v0.24.0 // indirect
	golang.org/x/text v0.43.0
)
