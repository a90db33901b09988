package testserver

import (
	"errors"
	"os"
	"os/exec"
)

func isolate(*exec.Cmd)        {}
func kill(p *os.Process)       { _ = p.Kill() } // it may have exited
func freeze(*os.Process) error { return errors.ErrUnsupported }
func thaw(*os.Process) error   { return errors.ErrUnsupported }
func holdOffForks() func()     { return func() {} }
