package appconfig

import "rouse/internal/model/machine"

// readSizes reads [[vm]]. An entry that names a group beats one that names none, and otherwise the first wins.
func (r *reader) readSizes() {
	sized := map[*machine.Config]bool{}
	entries := r.root.Get("vm", "compute", "computes").Items()
	for _, general := range []bool{false, true} {
		for _, v := range entries {
			if v.Get("processes").IsEmpty() != general {
				continue
			}
			size := readSize(v)
			used := false
			for _, config := range r.groupsOf(v, r.allGroups()) {
				if !sized[config] {
					config.Guest = size
					sized[config] = true
					used = true
				}
			}
			if !used {
				v.Warn("this entry is ignored: its process groups have their size from another")
			}
		}
	}
}

// readSize reads one entry. memory_mb beats memory, which beats size, as in flyctl.
func readSize(v value) machine.Guest {
	var preset machine.Guest
	var err error
	if size := v.Get("size"); !size.IsEmpty() {
		preset, err = machine.ParseSize(size.Text())
		size.Check(err)
	}
	own := machine.Guest{
		CPUKind:  v.Get("cpu_kind").OneOf("shared", "performance"),
		CPUs:     v.Get("cpus").Int(1, 1024),
		MemoryMB: v.Get("memory_mb").Int(1, 1<<24),
	}
	if memory := v.Get("memory"); !memory.IsEmpty() {
		preset.MemoryMB, err = machine.ParseMemory(memory.Text())
		memory.Check(err)
		if err == nil && own.MemoryMB != 0 && own.MemoryMB != preset.MemoryMB {
			memory.Warn("memory_mb says %d and wins: remove one of the two", own.MemoryMB)
		} else if err == nil && preset.MemoryMB < 16 {
			memory.Warn(`this is %d MB: for gigabytes, write "%[1]dgb"`, preset.MemoryMB)
		}
	}
	for _, key := range []string{"gpu_kind", "gpus"} {
		if gpu := v.Get(key); !gpu.IsEmpty() && gpu.Text() != "0" {
			gpu.Fail("machines have no GPUs: remove this line")
		}
	}
	v.Ignore("each host chooses its machines' kernel and its arguments", "kernel_args")
	v.Ignore("a machine keeps what it writes until its next deploy", "persist_rootfs")
	return own.Or(preset)
}
