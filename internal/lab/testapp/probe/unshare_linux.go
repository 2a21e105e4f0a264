package main

import (
	"os/exec"
	"syscall"
)

// unshare makes a user namespace, which takes no capability, so only seccomp forbids it.
func unshare() error {
	child := exec.Command("/proc/self/exe", "child")
	child.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWUSER}
	return child.Run()
}
