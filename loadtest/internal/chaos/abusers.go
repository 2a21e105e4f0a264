package chaos

import (
	"context"
	"strings"
	"sync"
	"time"

	"rouse/internal/model/api"
	"rouse/internal/model/cluster"
	"rouse/loadtest/internal/abuse"
)

// abuseLimit is longer than any fault lasts.
const abuseLimit = time.Minute

// connectionLimit is the edges' --max-connections. A crowd can reach it, and the test's own requests
// cannot, even if an edge answers none during the longest fault.
func (e *experiment) connectionLimit() int { return max(10*e.Rate, 300) }

// prepareAbuse aims the abusers at the app with the least traffic.
func (e *experiment) prepareAbuse(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 6*changeTimeout)
	defer cancel()
	app := e.apps[len(e.apps)-1]
	token, err := e.Client.CreateToken(ctx, api.TokenRequest{Scope: cluster.ScopeDeploy, App: app.Name})
	e.abused = abuse.Target{Hosts: []string{app.Host}, App: app.Name, Token: token.Secret}
	return err
}

// crowdOf makes a fault of an abuser with a few more clients than an edge has places.
func crowdOf(abuser func(clients int) abuse.Abuser) func(fault) (func() error, error) {
	return func(f fault) (func() error, error) {
		return f.startAbuser(abuser(f.experiment.connectionLimit() + 20)), nil
	}
}

func abuseBy(abuser abuse.Abuser) func(fault) (func() error, error) {
	return func(f fault) (func() error, error) { return f.startAbuser(abuser), nil }
}

func (f fault) startAbuser(abuser abuse.Abuser) (stop func() error) {
	target := f.experiment.abused
	target.HTTP = f.node.HTTP
	target.API = strings.TrimPrefix(f.node.API, "http://")
	ctx, cancel := context.WithCancel(context.Background())
	var err error
	var abusing sync.WaitGroup
	abusing.Go(func() { _, err = abuser.Run(ctx, target, abuseLimit) })
	return func() error {
		cancel()
		abusing.Wait()
		return err
	}
}
