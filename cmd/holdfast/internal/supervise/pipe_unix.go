//go:build unix

package supervise

import (
	"encoding/gob"
	"os"
	"syscall"
	"time"
)

// instruction is a message from the holder to the guard. Zero fields say nothing.
type instruction struct {
	Start    *launch
	Deadline deadline
	Signal   syscall.Signal // to pass on
	Stop     bool           // the lease is lost
}

type launch struct {
	Path      string
	Args, Env []string
	Grace     time.Duration
	// Foreground gives the command the terminal that is its standard input.
	Foreground   bool
	LeaveRunning bool
}

// report is a message from the guard to the holder.
type report struct {
	Kind   reportKind
	PID    int                // for started
	Errno  syscall.Errno      // for notStarted
	Status syscall.WaitStatus // for suspended and finished
	// Overdue says that the deadline came before the command's own end.
	Overdue bool
	// StoppedLeftovers says that processes outlived the command, and were stopped.
	StoppedLeftovers bool
}

type reportKind int

const (
	ready reportKind = iota + 1
	started
	notStarted
	suspended
	finished // no process of the command is left, but for those to be left running
)

// pipe is one end of the socket between holder and guard.
type pipe[Out, In any] struct {
	socket  *os.File
	encoder *gob.Encoder
	// inbox is closed when the other process, or this end, is gone.
	inbox <-chan In
}

func newPipe[Out, In any](fd int) *pipe[Out, In] {
	syscall.CloseOnExec(fd)
	_ = syscall.SetNonblock(fd, true) // cannot fail on a socket; lets Close end a read
	socket, inbox := os.NewFile(uintptr(fd), "guard socket"), make(chan In)
	go func() {
		defer close(inbox)
		for decoder := gob.NewDecoder(socket); ; {
			var message In
			if decoder.Decode(&message) != nil {
				return
			}
			inbox <- message
		}
	}()
	return &pipe[Out, In]{socket, gob.NewEncoder(socket), inbox}
}

// send has no error, because the inbox tells of a peer that is gone.
func (l *pipe[Out, In]) send(message Out) { _ = l.encoder.Encode(message) }

func (l *pipe[Out, In]) close() {
	_ = l.socket.Close()
	for range l.inbox { //nolint:revive // waits for the reader to end
	}
}
