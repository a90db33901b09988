package faultproxy

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// On Linux an idle Go process sleeps in whole milliseconds, so time.Sleep would turn a
// latency of 1 ms into up to 2 ms. preciseTimer is a timerfd, which wakes it on time.
type preciseTimer struct {
	fd   int
	file *os.File
}

func newPreciseTimer() (*preciseTimer, error) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	return &preciseTimer{fd, os.NewFile(uintptr(fd), "timer")}, nil
}

func (t *preciseTimer) sleep(d time.Duration) {
	// These fail only for a closed timer or a negative time.
	_ = unix.TimerfdSettime(t.fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(d))}, nil)
	var expirations [8]byte
	_, _ = t.file.Read(expirations[:])
}

func (t *preciseTimer) close() { _ = t.file.Close() }
