package main

import (
	"context"
	"crypto/rand"
	"runtime"
	"strconv"

	"golang.org/x/sync/errgroup"
)

func numbered(prefix string, count int) []string {
	names := make([]string, count)
	for i := range names {
		names[i] = prefix + strconv.Itoa(i)
	}
	return names
}

// freshNames are unlike those of the other suites: long, random and not ASCII.
func freshNames(count int) []string {
	names := make([]string, count)
	for i := range names {
		names[i] = "tenant/\u5ba2\u6237/" + rand.Text() + "/invoice"
	}
	return names
}

func nothing(context.Context) error { return nil }

// inParallel calls f for each name, from enough goroutines to fill the batches.
func (s *session) inParallel(names []string, f func(name string) error) {
	var group errgroup.Group
	group.SetLimit(256)
	for _, name := range names {
		group.Go(func() error { return f(name) })
	}
	s.check(group.Wait())
}

func memoryInUse() uint64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return stats.HeapInuse + stats.StackInuse
}
