package testserver

import "syscall"

// dieWithParent keeps a test that panics or times out from leaving servers behind.
func dieWithParent(attributes *syscall.SysProcAttr) { attributes.Pdeathsig = syscall.SIGKILL }
