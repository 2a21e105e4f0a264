package dev

import (
	"fmt"
	"time"

	"rouse/internal/base/plaintext"
	"rouse/internal/model/machine"
	"rouse/wakeup"
)

func (s *devCluster) reportWakes(host string) func(wakeup.Wake) {
	return func(wake wakeup.Wake) {
		s.report(wake.App, wake.Machine, host, fmt.Sprintf("woke from %s in %s", wake.From, plaintext.Milliseconds(wake.Took)))
	}
}

func (s *devCluster) reportChange(status machine.Status) {
	var what string
	switch {
	case status.State == machine.Suspended, status.State == machine.Stopped:
		what = "is asleep (" + string(status.State) + ")"
	case status.OnDemand && status.State == machine.Starting && status.Epoch == 2: // the first state after created
		what = "was placed for a request"
	case status.Failures > 0 && (status.State == machine.Restarting || status.State == machine.Failed):
		what = status.LastExit.String()
	default:
		return
	}
	s.report(status.App, status.ID, status.Host, what)
}

func (s *devCluster) report(app, id, host, what string) {
	select {
	case s.events <- fmt.Sprintf("%s  %s (%s on %s) %s", time.Now().Format(time.TimeOnly), app, id, host, what):
	default:
	}
}
