package apiserver

import (
	"cmp"
	"context"

	"rouse/cmd/internal/fleet"
	"rouse/internal/base/tasks"
	"rouse/internal/model/machine"
)

// lifetimeOfRelease returns the lifetime that a new release of an app begins: the one asked for, or else the app's last.
func (s *Server) lifetimeOfRelease(name string, asked machine.Duration) (machine.Duration, error) {
	app, err := s.Fleet.App(name)
	if err != nil {
		return 0, err
	}
	expiry, expires := s.Fleet.ExpiryOf(app)
	if !expires && asked != 0 {
		return 0, machine.Errorf(machine.ErrPrecondition, "%s has no lifetime, and only a new app can be given one", name)
	}
	if _, hasRecord := s.Fleet.AppID(name); !hasRecord && len(s.Fleet.Releases(name)) == 0 {
		return asked, nil // a late machine has brought the app back, and to whoever deploys, it is a new one
	}
	return cmp.Or(asked, expiry.Lifetime), nil
}

// ExpireApps destroys the apps whose lifetimes are over, until ctx ends.
func (s *Server) ExpireApps(ctx context.Context) {
	_, pause := s.Fleet.TimeLives()
	reported := map[fleet.Life]bool{}
	for tasks.Pause(ctx, pause) {
		var due []fleet.Life
		due, pause = s.Fleet.TimeLives()
		failed := map[fleet.Life]bool{}
		for _, life := range due {
			err := s.expire(ctx, life)
			failed[life] = err != nil
			if err != nil && !reported[life] && ctx.Err() == nil {
				s.Logger.Warn("an app's lifetime is over, but it cannot be destroyed yet", "app", life.App, "error", err)
			}
		}
		reported = failed
	}
}

func (s *Server) expire(ctx context.Context, life fleet.Life) error {
	ctx, cancel := context.WithTimeout(ctx, opLockTimeout)
	defer cancel()
	if due, err := s.Fleet.ConfirmDue(ctx, life); !due {
		return err
	}
	_, hasRecord := s.Fleet.AppID(life.App)
	err := s.destroyApp(ctx, life.App, func() error {
		if _, err := s.Fleet.App(life.App); err != nil && !hasRecord {
			return ctx.Err() // such an app is gone as soon as its machines are
		}
		if !s.Fleet.IsDue(life) {
			return machine.Errorf(machine.ErrPrecondition, "%s was deployed or destroyed meanwhile", life.App)
		}
		return ctx.Err()
	})
	if err == nil {
		s.Logger.Info("an app's lifetime is over, and it is destroyed", "app", life.App)
	}
	return err
}
