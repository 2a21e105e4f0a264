package loadtest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"rouse/internal/base/tasks"
)

// faultKind is one thing that goes wrong with a victim. other is another node.
type faultKind struct {
	key, name string
	inject    func(o *ordeal, v, other *victim) (undo func() error, err error)
}

func lastsByItself() error { return nil }

var faultKinds = []faultKind{
	{"kill", "kill -9 of a node", func(_ *ordeal, v, _ *victim) (func() error, error) { v.Kill(); return v.restart, nil }},
	{"restart", "a node's orderly restart", func(_ *ordeal, v, _ *victim) (func() error, error) { return v.restart, v.Stop() }},
	{"pause", "SIGSTOP of a node", func(o *ordeal, v, _ *victim) (func() error, error) {
		end := o.beginSilence(time.Now(), true)
		return func() error { defer end(); return syscall.Kill(v.PID(), syscall.SIGCONT) }, syscall.Kill(v.PID(), syscall.SIGSTOP)
	}},
	{"isolation", "a node cut off from all", func(o *ordeal, v, _ *victim) (func() error, error) { return o.cut(v, o.victims...), nil }},
	{"cut", "one link cut", func(o *ordeal, v, other *victim) (func() error, error) { return o.cut(v, other), nil }},
	{"full", "a full disk", func(_ *ordeal, v, _ *victim) (func() error, error) { return v.Fill() }},
	{"full_kill", "kill -9 and a start on a full disk", func(_ *ordeal, v, _ *victim) (func() error, error) {
		free, err := v.Fill()
		v.Kill()
		return free, errors.Join(err, v.restart())
	}},
	{"view_deleted", "a deleted view", func(_ *ordeal, v, _ *victim) (func() error, error) {
		return lastsByItself, os.RemoveAll(filepath.Join(v.StateDir(), "view.db"))
	}},
	{"view_damaged", "a damaged view", func(_ *ordeal, v, _ *victim) (func() error, error) {
		v.Damage("view.db")
		v.Damage("view.db-wal")
		return lastsByItself, nil
	}},
	{"copies_damaged", "kill -9, and damage to its copies of others' records", func(_ *ordeal, v, _ *victim) (func() error, error) {
		v.Kill()
		v.Damage("heard/*")
		return v.restart, nil
	}},
	{"machines", "kill -9 of a host's machines", func(_ *ordeal, v, _ *victim) (func() error, error) {
		for i, p := range v.Processes() {
			p.Kill(i%2 == 0)
		}
		return lastsByItself, nil
	}},
	{"server", "kill -9 of a node and all its machines", func(_ *ordeal, v, _ *victim) (func() error, error) {
		v.Kill()
		for _, p := range v.Processes() {
			p.Kill(true)
		}
		return v.restart, nil
	}},
	{"cluster", "kill -9 of every node", func(o *ordeal, _, _ *victim) (func() error, error) {
		tasks.Each(o.victims, func(v *victim) error { v.Kill(); return nil })
		return func() error { return errors.Join(tasks.Each(o.victims, (*victim).restart)...) }, nil
	}},
}

func (v *victim) bug() error {
	for _, sign := range []string{"panic", "fatal error", "DATA RACE"} {
		if strings.Contains(v.Log(), sign) {
			return fmt.Errorf("the log of %s has %q", v.Name, sign)
		}
	}
	return nil
}

func (v *victim) restart() error {
	bug := v.bug()
	v.logs.WriteString(v.Log())
	return errors.Join(bug, v.Start())
}

func (o *ordeal) cut(v *victim, from ...*victim) (heal func() error) {
	end := o.beginSilence(time.Now(), false)
	for _, other := range from {
		o.cluster.Network.Cut(v.Site, other.Site)
	}
	return func() error {
		for _, other := range from {
			o.cluster.Network.Heal(v.Site, other.Site)
		}
		end()
		return nil
	}
}

// strike injects one fault, or two on different nodes, and undoes them. One in twelve lasts
// long enough for gossip to declare a death.
func (o *ordeal) strike(ctx context.Context, tr *traffic, most int) (injected int, err error) {
	order := o.random.Perm(len(o.victims))
	count := min(1+o.random.IntN(2), most)
	lasts := time.Duration(o.random.Int64N(int64(1200 * time.Millisecond)))
	if o.random.IntN(12) == 0 {
		lasts += 7 * time.Second
	}
	var undos []func() error
	for ; injected < count && err == nil; injected++ {
		kind := faultKinds[o.random.IntN(len(faultKinds))]
		v := o.victims[order[injected]]
		if kind.key == "cluster" && injected > 0 {
			break
		}
		if kind.key == "cluster" {
			count = 1
		} else if kind.key == "machines" && !strings.HasPrefix(v.Name, "host") {
			v = o.victims[len(o.victims)-1]
		}
		tr.Markf("%s: %s", v.Name, kind.name)
		fmt.Fprintf(&o.diary, "%s %s: %s, for %s\n", time.Now().Format(time.RFC3339Nano), v.Name, kind.name, lasts)
		o.injected[kind.key]++
		undo, failed := kind.inject(o, v, o.victims[order[len(order)-1]])
		if undo != nil {
			undos = append(undos, undo)
		}
		if failed != nil {
			err = fmt.Errorf("%s, at %s: %w", kind.name, v.Name, failed)
		}
	}
	tasks.Pause(ctx, lasts)
	err = errors.Join(append(tasks.Each(undos, func(undo func() error) error { return undo() }), err)...)
	tasks.Pause(ctx, time.Duration(o.random.Int64N(int64(300*time.Millisecond))))
	return injected, err
}
