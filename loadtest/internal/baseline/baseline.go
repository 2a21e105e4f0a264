// Package baseline starts a container, or restores a VM, with nothing of Rouse around it.
// It shares no code with the drivers that it is the measure of.
package baseline

import (
	"context"
	"os/exec"
	"time"
)

const timeout = time.Minute

// VM is a snapshot that a node has written, and the VMM that wrote it.
type VM struct {
	// Args is the VMM's command line, and Dir has its files.
	Args []string
	Dir  string
	// Tap is the interface that the guest had.
	Tap string
}

// timeUntilResponse starts a program after a pause, and returns how long it is until serve has
// its answer. It ends the program with stop.
func timeUntilResponse(ctx context.Context, cmd *exec.Cmd, pause time.Duration, serve func(context.Context) error, stop func()) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	time.Sleep(pause)
	began := time.Now()
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	stopped := make(chan struct{})
	context.AfterFunc(ctx, func() {
		defer close(stopped)
		stop()
		_ = cmd.Wait() // it was killed
	})
	err := serve(ctx)
	took := time.Since(began)
	cancel()
	<-stopped
	return took, err
}
