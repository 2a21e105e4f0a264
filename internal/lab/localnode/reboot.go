package localnode

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"syscall"
	"time"
)

var bootIDField = regexp.MustCompile(`"boot_id":"[^"]*"`)

// EndBoot does to a stopped node's machines what a restart of their server would. It kills their
// supervisors, which takes the machines with them, and dates their records to another boot. It
// loses no write, and leaves the machines' network interfaces.
func (n *Node) EndBoot() (err error) {
	for _, name := range []string{"run.json", "exit.json"} {
		paths, _ := filepath.Glob(filepath.Join(n.StateDir(), "machines", "*", name))
		for _, path := range paths {
			data, readErr := os.ReadFile(path)
			killSupervisor(path, data)
			err = errors.Join(err, readErr, os.WriteFile(path, bootIDField.ReplaceAll(data, []byte(`"boot_id":"earlier"`)), 0o600))
		}
	}
	return err
}

// killSupervisor kills the supervisor that a record names, if that still has the record's file locked.
func killSupervisor(path string, record []byte) {
	var run struct{ PID int }
	_ = json.NewDecoder(bytes.NewReader(record)).Decode(&run) // a record of an exit has no process
	descriptors, _ := filepath.Glob("/proc/" + strconv.Itoa(run.PID) + "/fd/*")
	for _, descriptor := range descriptors {
		if open, _ := os.Readlink(descriptor); open != path {
			continue
		}
		_ = syscall.Kill(run.PID, syscall.SIGKILL) // it may have just ended
		for deadline := time.Now().Add(timeout); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
			if _, err := os.Readlink(descriptor); err != nil {
				return
			}
		}
	}
}
