package loadtest

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"rouse/internal/base/tasks"
	"rouse/internal/client"
	"rouse/internal/lab/example"
	"rouse/internal/lab/report"
	"rouse/internal/model/api"
	"rouse/loadtest/internal/harness"
	"rouse/loadtest/internal/loadgen"
	"rouse/loadtest/internal/memory"
)

const (
	cloneCount = 10
	// templateSamples is how many samples of each kind of start a round of the scenario adds.
	templateSamples = 5
)

// measureTemplates times a stopped VM's first answer on a host with templates, beside a host
// without and beside a bare restore. It then measures the memory of clones.
func measureTemplates(ctx context.Context, h *harness.Harness, o Options) error {
	if err := restartWithAndWithoutTemplates(ctx, h); err != nil {
		return err
	}
	deployOn := func(host string, template bool) (harness.App, error) {
		config := h.AppConfig()
		config.Wake.HostLabels = map[string]string{"templates": host}
		if template { // only a template of the ready app can spare its boot, so the other apps have none
			config.Wake.Template = true
			config.Env[example.BootDelay] = o.Boot.String()
			config.Env[example.ListenOn] = "0.0.0.0"
		}
		return h.Deploy(ctx, config)
	}
	plain, plainErr := deployOn("off", false)
	kernel, kernelErr := deployOn("on", false)
	clone, cloneErr := deployOn("on", true)
	if err := errors.Join(plainErr, kernelErr, cloneErr); err != nil {
		return err
	}
	r := h.Report
	start := func(key, label string, app harness.App) sampler {
		return sampler{r.Series(key, label), func() (time.Duration, error) { return timeFirstRequest(ctx, h, h.Edges[0], app, fromStopped) }}
	}
	fromBoot := start("plain_boot", "a stopped VM, by a plain boot", plain)
	fromKernel := start("kernel_template", "a stopped VM, from the kernel's template", kernel)
	fromApp := start("app_template", "a stopped VM, from the app's template", clone)
	launch := func(key, label string, app harness.App) sampler {
		return sampler{r.Series(key, label), func() (time.Duration, error) { return timeLaunch(ctx, h, app) }}
	}
	launchByBoot := launch("plain_launch", "until the app's process exists, by a plain boot", plain)
	launchFromKernel := launch("kernel_launch", "the same from the kernel's template", kernel)
	bare, err := newBaselineSampler(ctx, h, clone)
	if err != nil {
		return err
	}
	if err := sampleInTurn(h, templateSamples*o.Rounds, launchByBoot, fromBoot, launchFromKernel, fromKernel, fromApp, bare); err != nil {
		return err
	}
	r.Add("kernel_speedup", "a plain boot, over a start from the kernel's template, at p50", fromBoot.median()/fromKernel.median(), report.Times)
	r.Add("launch_speedup", "the same until the app's process exists", launchByBoot.median()/launchFromKernel.median(), report.Times)
	r.Add("floor_ratio", "a start from the app's template, over a bare restore, at p50", fromApp.median()/bare.median(), report.Times)
	if err := h.Act(ctx, kernel, client.Stop); err != nil {
		return err
	}
	return measureClones(ctx, h, plain, clone)
}

// timeLaunch stops an app's machine, and times a start through the API, which returns once the app's process exists.
func timeLaunch(ctx context.Context, h *harness.Harness, app harness.App) (time.Duration, error) {
	if err := h.Act(ctx, app, client.Stop); err != nil {
		return 0, err
	}
	tasks.Pause(ctx, settleTime(h))
	began := time.Now()
	err := h.Act(ctx, app, client.Start)
	return time.Since(began), err
}

func restartWithAndWithoutTemplates(ctx context.Context, h *harness.Harness) error {
	if err := h.CloseCluster(); err != nil {
		return err
	}
	h.Image = "" // it went with the nodes
	err := errors.Join(os.RemoveAll(filepath.Join(h.Dir, "rootfs")), os.RemoveAll(filepath.Join(h.Dir, "image")))
	_, withErr := h.AddNode("with", "local", "--label", "templates=on")
	_, withoutErr := h.AddNode("without", "local", "--label", "templates=off", "--roles", "host", "--no-vm-templates")
	if err := errors.Join(err, withErr, withoutErr); err != nil {
		return err
	}
	return h.StartNodes(ctx)
}

// measureClones compares the memory of VMs that have each answered one request.
func measureClones(ctx context.Context, h *harness.Harness, plain, clone harness.App) error {
	if err := h.Act(ctx, clone, client.Stop); err != nil {
		return err
	}
	var clones []api.Machine
	for range cloneCount {
		m, err := h.Client.CreateMachine(ctx, clone.Name, api.MachineRequest{Config: &api.RequestConfig{Config: clone.Machine.Config}})
		if err != nil {
			return err
		}
		if err := directRequest(m.PrivateIP.String()+":8080", clone.Name)(ctx); err != nil {
			return err
		}
		clones = append(clones, m)
	}
	if err := loadgen.Once(ctx, h.Edges[0], plain.App).Err(); err != nil {
		return err
	}
	time.Sleep(settleTime(h)) // for the last VMM to join its cgroup
	size := plain.Machine.Config.Guest.Memory()
	booted, err := memory.OfVMM(findVMM(plain.Machine.ID), size)
	var each memory.VMM
	for _, m := range clones {
		one, oneErr := memory.OfVMM(findVMM(m.ID), size)
		each.Guest += one.Guest / cloneCount
		each.All += one.All / cloneCount
		err = errors.Join(err, oneErr)
	}
	if err != nil {
		return err
	}
	const mb = 1 << 20
	h.Report.Add("booted_mb", "memory of one booted VM, with its VMM", booted.All/mb, "MB")
	h.Report.Add("clone_mb", "memory of each of ten clones, with its VMM", each.All/mb, "MB")
	h.Report.Add("clone_ratio", "that, over the booted VM's", each.All/booted.All, report.Times)
	h.Report.Add("clone_guest_ratio", "the same for the guests' memory alone", each.Guest/booted.Guest, report.Times)
	return nil
}
