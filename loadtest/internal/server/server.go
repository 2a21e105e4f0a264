// Package server is the disk and the processes beneath one of a load test's own nodes. It
// asks the kernel, so what it finds does not rest on the node's word.
package server

import (
	"crypto/rand"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// Server is known by its node's directory.
type Server struct{ Dir string }

func (s Server) machinesDir() string { return filepath.Join(s.Dir, "machines") }

// MachineDirs returns the ids of those that have files.
func (s Server) MachineDirs() (ids []string) {
	entries, _ := os.ReadDir(s.machinesDir()) // an edge has none
	for _, entry := range entries {
		ids = append(ids, entry.Name())
	}
	return ids
}

// Process is the program of a machine.
type Process struct {
	PID     int
	Machine string
}

// Processes returns some that all existed at one moment.
func (s Server) Processes() (found []Process) {
	var pids []int
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil && s.machineOf(pid) != "" {
			pids = append(pids, pid)
		}
	}
	for _, pid := range pids { // one may have ended before a later one began
		if id := s.machineOf(pid); id != "" {
			found = append(found, Process{pid, id})
		}
	}
	return found
}

func (s Server) machineOf(pid int) string {
	cwd, _ := os.Readlink("/proc/" + strconv.Itoa(pid) + "/cwd")
	within, ours := strings.CutPrefix(cwd, s.machinesDir()+"/")
	id, _, _ := strings.Cut(within, "/")
	if ours {
		return id
	}
	return ""
}

// Kill kills a machine's program, and with supervisor first that.
func (p Process) Kill(supervisor bool) {
	stat, _ := os.ReadFile("/proc/" + strconv.Itoa(p.PID) + "/stat")
	if fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:])); supervisor && len(fields) > 1 {
		name, _ := os.ReadFile("/proc/" + fields[1] + "/cmdline")
		parent, _ := strconv.Atoi(fields[1])
		if string(name) == "rouse-supervisor\x00" { // an orphan's parent is somebody else
			_ = syscall.Kill(parent, syscall.SIGKILL)
		}
	}
	_ = syscall.Kill(p.PID, syscall.SIGKILL) // it may have ended
}

// Damage writes noise over the first half of each file that matches a pattern.
func (s Server) Damage(pattern string) {
	names, _ := fs.Glob(os.DirFS(s.Dir), pattern)
	for _, name := range names {
		if file, err := os.OpenFile(filepath.Join(s.Dir, name), os.O_WRONLY, 0); err == nil {
			if info, err := file.Stat(); err == nil {
				noise := make([]byte, info.Size()/2)
				rand.Read(noise)
				_, _ = file.Write(noise) // any part of it is damage
			}
			file.Close()
		}
	}
}

// DiskUsage returns the size of what its machines printed, and of all its other files.
func (s Server) DiskUsage() (output, others int64) {
	_ = filepath.WalkDir(s.Dir, func(path string, entry fs.DirEntry, err error) error { // files come and go meanwhile
		if err == nil && entry.Type().IsRegular() {
			if info, err := entry.Info(); err == nil && filepath.Base(filepath.Dir(path)) == "logs" {
				output += info.Size()
			} else if err == nil {
				others += info.Size()
			}
		}
		return nil
	})
	return output, others
}
