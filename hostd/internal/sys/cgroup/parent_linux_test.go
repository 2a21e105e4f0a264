package cgroup

import (
	"testing"

	. "rouse/internal/lab/testenv"
)

func TestGroupsNestBeneathTheDaemons(t *testing.T) {
	const v2 = "30 24 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
	const hybrid = "31 30 0:27 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n" +
		"32 30 0:28 / /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n" +
		"33 30 0:29 /docker/1 /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n"
	for _, c := range []struct{ own, mounts, name, cpu, memory string }{
		{"0::/system.slice/rouse.service\n", v2, "/system.slice/rouse.service/rouse-m", "/system.slice/rouse.service/rouse-m", "/system.slice/rouse.service/rouse-m"},
		{"0::/a/rouse-node\n", v2, "/a/rouse-m", "/a/rouse-m", "/a/rouse-m"},
		{"0::/\n", v2, "/rouse-m", "/rouse-m", "/rouse-m"},
		{"4:memory:/docker/1/a\n2:cpu,cpuacct:/b\n0::/\n", hybrid, "rouse-m", "/cpu,cpuacct/b/rouse-m", "/memory/a/rouse-m"},
	} {
		g := parse(c.own, c.mounts).Group("m")
		Equal(t, "runc's name", g.Name, c.name)
		Equal(t, "cpu", g.dir("cpu"), "/sys/fs/cgroup"+c.cpu)
		Equal(t, "memory", g.dir("memory"), "/sys/fs/cgroup"+c.memory)
	}
}
