// Package netns runs a program in a network namespace of its own, where it can drop
// packets without touching the server's firewall. The namespace ends with it.
package netns

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// parentVariable names the namespace that the program was started from.
const parentVariable = "NETNS_PARENT"

func current() string {
	name, _ := os.Readlink("/proc/self/ns/net")
	return name
}

// Confine makes cmd start in a new namespace, which has only loopback, and in a process
// group of its own. Without root, that needs user namespaces.
func Confine(cmd *exec.Cmd) {
	cmd.Env = append(cmd.Environ(), parentVariable+"="+current())
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET, Setpgid: true}
	if uid := os.Geteuid(); uid != 0 {
		cmd.SysProcAttr.Cloneflags |= syscall.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: uid, Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
}

// ConfineMounts follows Confine, and keeps what cmd mounts from the rest of the server.
func ConfineMounts(cmd *exec.Cmd) { cmd.SysProcAttr.Unshareflags |= syscall.CLONE_NEWNS }

// Confined reports whether this program was started through Confine.
func Confined() bool {
	parent := os.Getenv(parentVariable)
	now := current()
	return parent != "" && now != "" && parent != now
}

var errNotConfined = errors.New("this is not a network namespace of the program's own")

// BringUpLoopback brings the namespace's loopback up.
func BringUpLoopback() error {
	if !Confined() {
		return errNotConfined
	}
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer syscall.Close(socket)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK | unix.IFF_RUNNING)
	return unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request)
}

// Drop has the packets that match any of some nftables expressions dropped on
// arrival, in place of those of the last call.
func Drop(matches ...string) error {
	if !Confined() {
		return errNotConfined
	}
	script := "flush ruleset\ntable ip faults {\nchain input {\ntype filter hook input priority 0\n"
	for _, match := range matches {
		script += match + " counter drop\n"
	}
	_, err := nft(script+"}\n}\n", "-f", "-")
	return err
}

var counter = regexp.MustCompile(`counter packets (\d+)`)

// Dropped returns how many packets the last call of Drop has cost so far.
func Dropped() (packets int, err error) {
	rules, err := nft("", "list", "ruleset")
	for _, match := range counter.FindAllStringSubmatch(rules, -1) {
		n, _ := strconv.Atoi(match[1])
		packets += n
	}
	return packets, err
}

func nft(input string, args ...string) (string, error) {
	program, err := exec.LookPath("nft")
	if err != nil {
		program = "/usr/sbin/nft"
	}
	cmd := exec.Command(program, args...)
	cmd.Stdin = strings.NewReader(input)
	output, err := cmd.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("drop packets with nft, from the nftables package: %w: %s", err, output)
	}
	return string(output), nil
}
