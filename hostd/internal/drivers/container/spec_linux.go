package container

import (
	"slices"
	"syscall"

	"github.com/moby/profiles/seccomp"
	"github.com/opencontainers/runtime-spec/specs-go"

	"rouse/hostd/internal/sys/cgroup"
)

const (
	initPath     = "/dev/init"
	maxProcesses = 4096
)

// capabilities let root own files and change user, as images' entrypoints do. With
// none for raw sockets, devices or mounts, they are fewer than Docker's.
var capabilities = []string{
	"CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_FSETID", "CAP_KILL",
	"CAP_SETGID", "CAP_SETUID", "CAP_SETPCAP", "CAP_NET_BIND_SERVICE", "CAP_SYS_CHROOT",
}

// spec returns runc's config for a root, and the directory of a volume if there is one.
func (p *runSpec) spec(root, volume string) (spec *specs.Spec, err error) {
	var files syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files); err != nil {
		return nil, err
	}
	spec = &specs.Spec{
		Version: "1.0.2", Hostname: p.App.Hostname, Root: &specs.Root{Path: root}, Mounts: p.mounts(volume),
		Process: &specs.Process{
			Args: []string{initPath, "container"}, Cwd: "/", NoNewPrivileges: true,
			Capabilities: &specs.LinuxCapabilities{Bounding: capabilities, Effective: capabilities, Permitted: capabilities},
			Rlimits:      []specs.POSIXRlimit{{Type: "RLIMIT_NOFILE", Soft: min(files.Max, 1<<16), Hard: min(files.Max, 1<<20)}},
		},
		Linux: &specs.Linux{
			CgroupsPath: p.Holdings.Group.Name, Resources: p.resources(),
			Namespaces: []specs.LinuxNamespace{
				{Type: specs.PIDNamespace}, {Type: specs.NetworkNamespace}, {Type: specs.MountNamespace},
				{Type: specs.IPCNamespace}, {Type: specs.UTSNamespace}, {Type: specs.CgroupNamespace},
			},
			Sysctl: map[string]string{"net.ipv4.ip_unprivileged_port_start": "0", "net.ipv4.ping_group_range": "0 2147483647"},
			MaskedPaths: []string{
				"/proc/acpi", "/proc/asound", "/proc/interrupts", "/proc/kcore", "/proc/keys", "/proc/latency_stats", "/proc/sched_debug",
				"/proc/scsi", "/proc/timer_list", "/proc/timer_stats", "/sys/devices/virtual/powercap", "/sys/firmware",
			},
			ReadonlyPaths: []string{"/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"},
		},
	}
	spec.Linux.Seccomp, err = seccomp.GetDefaultProfile(spec)
	return spec, err
}

func (p *runSpec) mounts(volume string) []specs.Mount {
	restricted := func(options ...string) []string { return slices.Concat([]string{"nosuid", "noexec", "nodev"}, options) }
	mounts := []specs.Mount{
		{Destination: "/proc", Type: "proc", Source: "proc", Options: restricted()},
		{Destination: "/dev", Type: "tmpfs", Source: "tmpfs", Options: []string{"nosuid", "mode=755", "size=1m"}},
		{Destination: "/dev/pts", Type: "devpts", Source: "devpts", Options: []string{"nosuid", "noexec", "newinstance", "ptmxmode=666", "mode=620", "gid=5"}},
		{Destination: "/dev/shm", Type: "tmpfs", Source: "shm", Options: restricted("mode=1777")},
		{Destination: "/sys", Type: "sysfs", Source: "sysfs", Options: restricted("ro")},
		{Destination: "/sys/fs/cgroup", Type: "cgroup", Source: "cgroup", Options: restricted("ro")},
		{Destination: initPath, Type: "bind", Source: p.Init, Options: []string{"bind", "ro", "nosuid", "nodev"}},
	}
	if volume != "" {
		mounts = append(mounts, specs.Mount{Destination: p.App.VolumePath, Type: "bind", Source: volume, Options: []string{"bind", "nodev", "noatime"}})
	}
	return mounts
}

func (p *runSpec) resources() *specs.LinuxResources {
	limit := int64(p.Size.Memory()) << 20
	memory := &specs.LinuxMemory{Limit: &limit}
	// Swap is the limit on both together. All of a frozen machine has to fit in swap,
	// which v2 counts apart from memory.
	if p.Holdings.Group.V2 {
		memory.Swap = new(2 * limit)
	} else if p.LimitsSwap {
		memory.Swap = &limit
	}
	shares, quota := cgroup.CPULimits(p.Size)
	return &specs.LinuxResources{
		Devices: []specs.LinuxDeviceCgroup{{Allow: false, Access: "rwm"}}, // runc adds /dev/null and its like
		Memory:  memory,
		CPU:     &specs.LinuxCPU{Shares: &shares, Quota: &quota, Period: new(uint64(cgroup.CPUPeriod))},
		Pids:    &specs.LinuxPids{Limit: new(int64(maxProcesses))},
	}
}
