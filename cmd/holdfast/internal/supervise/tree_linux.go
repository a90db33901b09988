package supervise

import (
	"os"
	"syscall"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// ownProgram still works after an upgrade has replaced the file.
func ownProgram() (string, error) { return "/proc/self/exe", nil }

// adoptOrphans keeps every descendant a descendant, even one that daemonizes.
func adoptOrphans() {
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) // every kernel that runs Go has it
}

func dieWithParent(attributes *syscall.SysProcAttr) { attributes.Pdeathsig = syscall.SIGKILL }

// descendantsOutside returns this process's descendants outside the given group. It spares
// children in this process's own group, which it inherited from a shell.
func descendantsOutside(group int) []int {
	processes, _ := procfs.AllProcs() // ownProgram has shown that /proc is there
	children := map[int][]procfs.ProcStat{}
	for _, process := range processes {
		if stat, err := process.Stat(); err == nil { // it may have ended
			children[stat.PPID] = append(children[stat.PPID], stat)
		}
	}
	var found []int
	ownGroup := syscall.Getpgrp()
	for parents := []int{os.Getpid()}; len(parents) > 0; parents = parents[1:] {
		for _, child := range children[parents[0]] {
			if child.PGRP == ownGroup {
				continue
			}
			parents = append(parents, child.PID)
			if child.PGRP != group {
				found = append(found, child.PID)
			}
		}
	}
	return found
}
