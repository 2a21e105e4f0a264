package agent

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"rouse/hostd/internal/sys/proctree"
	"rouse/internal/model/channel"
)

func (a *Agent) measure() channel.Usage {
	usage := channel.Usage{MemoryBytes: proctree.Amount("/proc/meminfo", "MemTotal") - proctree.Amount("/proc/meminfo", "MemAvailable")}

	stat, _ := os.ReadFile("/proc/stat")
	var user, nice, system, idle, waiting, interrupts, softInterrupts float64
	_, _ = fmt.Sscanf(string(stat), "cpu %f %f %f %f %f %f %f", &user, &nice, &system, &idle, &waiting, &interrupts, &softInterrupts)
	usage.CPUSeconds = (user + nice + system + interrupts + softInterrupts) * proctree.Tick.Seconds()

	var volume syscall.Statfs_t
	if a.VolumePath != "" && syscall.Statfs(a.VolumePath, &volume) == nil {
		// As df has it, the total leaves out what the file system keeps back, so that a full volume is at 100%.
		usage.VolumeUsedBytes = int64(volume.Blocks-volume.Bfree) * volume.Bsize
		usage.VolumeTotalBytes = usage.VolumeUsedBytes + int64(volume.Bavail)*volume.Bsize
	}
	return usage
}

// listProcesses returns the machine's processes, parents first. A container's init may not look into
// another user's process, whose directory and sockets are then missing.
func listProcesses() []channel.Process {
	var system syscall.Sysinfo_t
	_ = syscall.Sysinfo(&system) // it fails only for a bad pointer
	listeners := listenersByInode()
	processes := []channel.Process{}
	for _, pid := range proctree.Descendants(os.Getpid()) {
		dir := "/proc/" + strconv.Itoa(pid)
		command, _ := os.ReadFile(dir + "/cmdline")
		if len(command) == 0 { // it has exited
			continue
		}
		times := proctree.TimesOf(pid)
		age := max(system.Uptime-int64(times.Start.Seconds()), 0)
		p := channel.Process{
			PID:           pid,
			Command:       fmt.Sprintf("%.1000s", strings.TrimSpace(strings.ReplaceAll(string(command), "\x00", " "))),
			RSS:           proctree.Amount(dir+"/status", "VmRSS"),
			CPU:           int64(times.Own.Seconds()),
			RunTime:       age,
			StartTime:     time.Now().Unix() - age,
			ListenSockets: []channel.ListenSocket{},
		}
		p.Directory, _ = os.Readlink(dir + "/cwd")
		descriptors, _ := os.ReadDir(dir + "/fd")
		for _, fd := range descriptors {
			file, _ := os.Readlink(dir + "/fd/" + fd.Name())
			if address, listens := listeners[file]; listens {
				p.ListenSockets = append(p.ListenSockets, channel.ListenSocket{Proto: "tcp", Address: address.String()})
			}
		}
		processes = append(processes, p)
	}
	return processes
}

// listenersByInode returns the TCP listeners, by the name that a descriptor has in /proc.
func listenersByInode() map[string]netip.AddrPort {
	listeners := map[string]netip.AddrPort{}
	for _, socket := range TCPSockets() {
		if socket.State == Listening {
			listeners["socket:["+socket.inode+"]"] = socket.Local
		}
	}
	return listeners
}

// The values of TCPSocket.State that matter here.
const (
	Established = "01"
	Listening   = "0A"
)

// TCPSocket is a line of /proc/net/tcp.
type TCPSocket struct {
	Local, Remote netip.AddrPort
	State         string
	inode         string
}

// TCPSockets returns the sockets of the caller's network.
func TCPSockets() (sockets []TCPSocket) {
	for _, path := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		table, _ := os.ReadFile(path) // the kernel may have no IPv6
		for line := range strings.Lines(string(table)) {
			if fields := strings.Fields(line); len(fields) > 9 && fields[0] != "sl" {
				sockets = append(sockets, TCPSocket{parseAddress(fields[1]), parseAddress(fields[2]), fields[3], fields[9]})
			}
		}
	}
	return sockets
}

// parseAddress takes an address and a port as /proc/net has them: in hex, with each 32 bits of the address in the CPU's order.
func parseAddress(text string) netip.AddrPort {
	addressText, portText, _ := strings.Cut(text, ":")
	words, _ := hex.DecodeString(addressText)
	for i := 0; i+4 <= len(words); i += 4 {
		binary.NativeEndian.PutUint32(words[i:], binary.BigEndian.Uint32(words[i:]))
	}
	address, _ := netip.AddrFromSlice(words)
	port, _ := strconv.ParseUint(portText, 16, 16)
	return netip.AddrPortFrom(address.Unmap(), uint16(port))
}
