package microvm

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"rouse/hostd/internal/drivers/guest"
	"rouse/hostd/internal/drivers/sandbox"
	"rouse/hostd/internal/drivers/supervisor"
	"rouse/hostd/internal/sys/filelock"
	"rouse/internal/model/machine"
)

// Kind names the workload that NewWorkload makes.
const Kind = "vm"

const (
	// bootTimeout allows for emulation on a busy server.
	bootTimeout    = 3 * time.Minute
	restoreTimeout = 30 * time.Second
	syncTimeout    = 2 * time.Minute
)

// runSpec is what the daemon tells a VM's supervisor. A resume needs no Image or App. The field
// names are sent as JSON, so they must not change.
type runSpec struct {
	Setup                  vmmConfig
	ID, Addr               string
	Size                   machine.Guest
	Image, Scratch, Volume string
	Resources              sandbox.KernelResources `json:"Holdings"`
	App                    guest.App
}

// vm is the supervisor's side of a run, from a boot or a resume to its exit or suspend.
type vm struct {
	supervisor.WorkloadConfig
	runSpec
	resourceLock *sandbox.ResourceLock
	locks        []*os.File
	process      *vmmProcess
	output       *supervisor.Output
	token        []byte

	reported atomic.Pointer[[]byte] // the payload of the init's Exited frame
	killed   atomic.Bool

	mu            sync.Mutex // guards the rest once the app runs, and is held during a snapshot
	guest         *guestConn
	savedSnapshot json.RawMessage
}

// NewWorkload is for supervisor.Kinds.
func NewWorkload(config supervisor.WorkloadConfig) (supervisor.Workload, error) {
	v := &vm{WorkloadConfig: config}
	return v, json.Unmarshal(config.Details, &v.runSpec)
}

func (v *vm) Prepare() (err error) {
	if v.resourceLock, err = v.Resources.Acquire(v.Dir, v.Resume); err != nil {
		return err
	}
	if v.output, err = supervisor.NewOutput(); err != nil {
		return err
	}
	disks := map[string]string{imageFile: v.Image}
	for name, path := range map[string]string{scratchFile: v.Scratch, volumeFile: v.Volume} {
		if path != "" {
			lock, err := filelock.Open(path, 0)
			if err != nil {
				return err
			}
			v.locks = append(v.locks, lock)
			disks[name] = path
		}
	}
	endpoint := &v.Resources.Endpoint
	uid := firstUID + int(binary.BigEndian.Uint32(endpoint.IP.AsSlice())&(1<<24-1)) // unique, as the address is
	v.process = newVMMProcess(v.Setup, sandbox.RunDir(v.Dir), v.ID, v.Size, uid)
	v.process.endpoint = endpoint
	if err := v.equip(disks); err != nil {
		return err
	}
	v.process.variables = fmt.Sprintf("%s=%s %s=%s %s=%x", guest.IPVariable, endpoint.IP, guest.GatewayVariable, endpoint.Gateway, guest.TokenVariable, sha256.Sum256(v.token))
	return nil
}

// equip makes the VMM's directory and tap for a boot, or checks the snapshot for a resume.
func (v *vm) equip(disks map[string]string) error {
	v.process.disks = slices.Sorted(maps.Keys(disks))
	if !v.Resume {
		v.token = random(guest.TokenSize)
		if err := v.process.linkFiles(disks); err != nil {
			return err
		}
		return v.Resources.Endpoint.AddTap(v.process.uid)
	}
	var saved snapshot
	if err := json.Unmarshal(v.SavedSnapshot, &saved); err != nil {
		return err
	}
	v.token = saved.Token
	v.process.KVM = saved.KVM
	return v.process.check(saved)
}

func random(size int) []byte {
	bytes := make([]byte, size)
	rand.Read(bytes)
	return bytes
}

func (v *vm) Start() (string, error) {
	timeout := bootTimeout
	begin := v.process.boot
	if v.Resume {
		timeout = restoreTimeout
		begin = v.process.restore
		v.output.CopyTo(v.Logs) // a backlog of output would hold up the init's answers
	}
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	if err := begin(ctx, func(line string) { v.Logs.Line("console", line) }); err != nil {
		return "", err
	}
	if err := v.connect(ctx); err != nil || v.Resume {
		return v.Addr, v.process.explain(err)
	}
	v.App.Seed = random(32)
	return v.Addr, v.process.explain(v.guest.ask(ctx, guest.Start, guest.Encode(v.App), guest.Started, nil))
}

func (v *vm) Wait() supervisor.Outcome {
	if v.Resume {
		v.Logs.Note("resumed from its snapshot")
	} else {
		v.Logs.Note(fmt.Sprintf("started in a %s VM at %s", v.Setup.VMM, v.Addr))
		v.output.CopyTo(v.Logs)
	}
	defer v.output.Flush()
	// The VMM joins its cgroup only now, since that can take longer than a restore.
	if err := v.Resources.Cgroup.AddWithCPUWeight(v.process.osProcess.Pid, v.Size); err != nil && v.reported.Load() == nil {
		v.Logs.Note("could not set its share of the CPUs: " + err.Error())
	}
	<-v.process.exited
	v.mu.Lock()
	defer v.mu.Unlock()
	<-v.guest.ended
	switch reported := v.reported.Load(); {
	case v.savedSnapshot != nil:
		return supervisor.Outcome{Snapshot: v.savedSnapshot}
	case reported != nil:
		return supervisor.Outcome{Exit: sandbox.DecodeExit(*reported, 0)}
	case v.killed.Load():
		return supervisor.Outcome{Exit: supervisor.ExitOf(syscall.WaitStatus(syscall.SIGKILL))}
	}
	return supervisor.Outcome{Exit: supervisor.Failure(v.process.explain(errEnded).Error())}
}

// Snapshot first has the guest write out its disks, so that a lost snapshot costs only memory.
func (v *vm) Snapshot(ctx context.Context) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	syncing, cancel := context.WithTimeout(ctx, syncTimeout)
	defer cancel()
	mark := random(8)
	if err := v.guest.ask(syncing, guest.Sync, mark, guest.Synced, mark); err != nil {
		return err
	}
	v.guest.detach()
	if err := v.process.save(ctx); err != nil {
		v.continueGuest()
		return err
	}
	v.process.kill()
	fingerprint, err := v.process.fingerprint()
	if err == nil && v.reported.Load() == nil {
		v.savedSnapshot, err = json.Marshal(snapshot{snapshotVersion, v.token, v.process.KVM, fingerprint})
		v.Logs.Note("suspended to a snapshot")
	}
	return err
}

// continueGuest runs the guest again after a snapshot that was not finished, or else ends it.
func (v *vm) continueGuest() {
	ctx, cancel := context.WithTimeout(context.Background(), restoreTimeout)
	defer cancel()
	if v.process.resume() != nil || v.connect(ctx) != nil {
		v.process.kill()
	}
}

func (v *vm) Signal(signal syscall.Signal) {
	v.mu.Lock()
	defer v.mu.Unlock()
	_ = v.guest.send(guest.Signal, []byte{byte(signal)}) // if the signal is lost, the stop's timeout kills the VM
}

// Kill has the guest's init kill the app and sync the disks. If the init does not, the VMM is killed.
func (v *vm) Kill() {
	const grace = 5 * time.Second
	v.killed.Store(true)
	v.Signal(syscall.SIGKILL)
	time.AfterFunc(grace, v.process.kill)
}

func (v *vm) Close() {
	if v.process != nil {
		v.process.end()
	}
	for _, lock := range v.locks {
		filelock.Unlock(lock)
	}
	var err error
	if v.savedSnapshot != nil {
		err = v.Resources.Cgroup.Remove()
		v.resourceLock.Unlock()
	} else if v.resourceLock != nil {
		err = v.resourceLock.FreeAndUnlock()
	}
	if err != nil {
		v.Logs.Note("could not clean up: " + err.Error())
	}
}
