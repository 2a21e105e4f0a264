// Package proctree freezes, thaws and kills whole process trees with signals
// alone, so it needs neither root nor a cgroup. The root of a tree must be a
// subreaper, or a process that daemonises would leave the tree.
package proctree

import (
	"bytes"
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const (
	// stopWait bounds the wait for a process in uninterruptible sleep, which
	// will stop before it next runs any code of its own.
	stopWait     = 100 * time.Millisecond
	freezeRounds = 50
)

type process struct {
	pid, parent, session int
	state                byte
}

// Freeze stops every descendant of root and returns them, parents first.
func Freeze(root int) ([]int, error) {
	var frozen []int
	stopped := map[int]bool{}
	// A process can fork until its last thread has stopped, so the tree is
	// frozen only when a scan after that finds nobody new.
	for range freezeRounds {
		fresh := slices.DeleteFunc(Descendants(root), func(pid int) bool { return stopped[pid] })
		if len(fresh) == 0 {
			return frozen, nil
		}
		signalAll(fresh, syscall.SIGSTOP)
		deadline := time.Now().Add(stopWait)
		for _, pid := range fresh {
			stopped[pid] = true
			for !Stopped(pid) && time.Now().Before(deadline) {
				time.Sleep(time.Millisecond)
			}
		}
		frozen = append(frozen, fresh...)
	}
	Thaw(frozen)
	return nil, errors.New("processes are forking faster than they can be stopped")
}

// Thaw continues what Freeze stopped. Children go first, so that no parent
// finds a child stopped.
func Thaw(frozen []int) {
	for _, pid := range slices.Backward(frozen) {
		_ = syscall.Kill(pid, syscall.SIGCONT) // it may have been killed meanwhile
	}
}

// Kill kills the descendants that root has now.
func Kill(root int) { signalAll(Descendants(root), syscall.SIGKILL) }

// KillOrphans kills what is left of a tree whose root, a session leader, has
// died: the processes in its session, those that left it but still have the
// variable marker (NAME=VALUE) in their environment, and their descendants.
func KillOrphans(root int, marker string) {
	all := scan()
	reused := slices.ContainsFunc(all, func(p process) bool { return p.pid == root && p.state != 'Z' })
	for _, p := range all {
		if p.session == root && !reused || hasVariable(p.pid, marker) {
			signalAll(append(descendantsBy(childrenAmong(all), p.pid), p.pid), syscall.SIGKILL)
		}
	}
}

func hasVariable(pid int, variable string) bool {
	environment, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/environ")
	return variable != "" && slices.Contains(strings.Split(string(environment), "\x00"), variable)
}

// InSession returns the live processes of the session that leader began, wherever they are in the tree.
func InSession(leader int) (pids []int) {
	for _, p := range scan() {
		if p.session == leader && p.state != 'Z' {
			pids = append(pids, p.pid)
		}
	}
	return pids
}

// Descendants returns the descendants of root, parents first.
func Descendants(root int) []int { return descendantsBy(childFinder(), root) }

// childFinder returns a function that lists a process's children. A scan takes time for every
// process on the server, so it serves only on a kernel without CONFIG_PROC_CHILDREN.
func childFinder() func(parent int) []int {
	if _, err := os.Stat("/proc/thread-self/children"); err != nil {
		return childrenAmong(scan())
	}
	return listedChildren
}

func listedChildren(parent int) (children []int) {
	dir := "/proc/" + strconv.Itoa(parent) + "/task/"
	threads, _ := os.ReadDir(dir) // the process may have exited
	for _, thread := range threads {
		list, _ := os.ReadFile(dir + thread.Name() + "/children")
		for text := range strings.FieldsSeq(string(list)) {
			if child, err := strconv.Atoi(text); err == nil {
				children = append(children, child)
			}
		}
	}
	return children
}

func childrenAmong(all []process) func(parent int) []int {
	children := map[int][]int{}
	for _, p := range all {
		children[p.parent] = append(children[p.parent], p.pid)
	}
	return func(parent int) []int { return children[parent] }
}

func descendantsBy(childrenOf func(parent int) []int, root int) []int {
	tree := []int{root}
	seen := map[int]bool{root: true} // the lists are not read at one instant, so they could hold a cycle
	for i := 0; i < len(tree); i++ {
		for _, child := range childrenOf(tree[i]) {
			if !seen[child] {
				seen[child] = true
				tree = append(tree, child)
			}
		}
	}
	return tree[1:]
}

func signalAll(pids []int, signal syscall.Signal) {
	for _, pid := range pids {
		_ = syscall.Kill(pid, signal) // it may have exited since the scan
	}
}

// Stopped reports whether no thread of a process can run.
func Stopped(pid int) bool {
	return !slices.ContainsFunc(scanDir("/proc/"+strconv.Itoa(pid)+"/task"), func(thread process) bool {
		return !bytes.ContainsRune([]byte("TtZX"), rune(thread.state))
	})
}

func scan() []process { return scanDir("/proc") }

// scanDir skips what it cannot read: processes exit while it runs.
func scanDir(dir string) (found []process) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		stat, _ := os.ReadFile(dir + "/" + entry.Name() + "/stat")
		// The command's name comes first, and may hold spaces and brackets.
		fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
		if len(fields) < 4 {
			continue
		}
		parent, _ := strconv.Atoi(string(fields[1]))
		session, _ := strconv.Atoi(string(fields[3]))
		found = append(found, process{pid, parent, session, fields[0][0]})
	}
	return found
}
