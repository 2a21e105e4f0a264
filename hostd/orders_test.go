//go:build linux

package hostd

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	. "rouse/internal/lab/testenv"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

func (f *fixture) order(memoryMB int) cluster.Order {
	config := f.config(nil)
	config.Guest.MemoryMB = memoryMB
	return cluster.Order{App: "app", Config: config, Launch: true}
}

func (f *fixture) wantUsed(memoryMB, stoppedMB int) {
	f.t.Helper()
	offer := f.Offer(f.order(1))
	Equal(f.t, "used and stopped memory", [2]int{offer.Used.MemoryMB, offer.StoppedMB}, [2]int{memoryMB, stoppedMB})
}

func TestConcurrentOrdersNeverOvercommit(t *testing.T) {
	f := newFixture(t)
	var filled, refused atomic.Int32
	var orders sync.WaitGroup
	for range 20 {
		orders.Go(func() {
			if _, err := f.Create(f.order(1024)); err == nil {
				filled.Add(1)
			} else if errors.Is(err, machine.ErrNoRoom) {
				refused.Add(1)
			}
		})
	}
	orders.Wait()
	Equal(t, "filled and refused", [2]int32{filled.Load(), refused.Load()}, [2]int32{4, 16})
	Equal(t, "machines", len(f.List("app")), 4)
	f.wantUsed(4096, 0)
	Equal(t, "what the host lacks", f.Offer(f.order(512)).Rejection, "lacks 512 MB of memory")
}

func TestOnlyMachinesWithMemoryCount(t *testing.T) {
	f := newFixture(t)
	ctx := t.Context()
	first := f.launch(f.order(3000).Config)
	Check(t, f.Suspend(ctx, first))
	f.wantUsed(3000, 0)
	Check(t, f.Stop(ctx, first, machine.Stop{}))
	f.wantUsed(0, 3000)

	second := f.launch(f.order(2000).Config)
	f.close()
	f.open()
	f.wantUsed(2000, 3000)
	Equal(t, "sleeping machines with no room to wake", f.Offer(f.order(1)).NoRoomToWake, 1)
	_, updateErr := f.Update(ctx, first, machine.Update{Config: f.order(3000).Config, Launch: true})
	for _, err := range []error{f.Wake(ctx, first), f.Start(ctx, first), f.Restart(ctx, first, machine.Stop{}), updateErr} {
		ErrorContains(t, err, "host-1 lacks 904 MB of memory")
	}
	_, err := f.Update(ctx, second, machine.Update{Config: f.order(4000).Config, Launch: true})
	Check(t, err)
	f.wantUsed(4000, 3000)
	Check(t, f.Destroy(ctx, second, true))
	Check(t, f.Wake(ctx, first))
	f.wantUsed(3000, 0)
}

func TestOrdersThatDoNotSuitAreRefused(t *testing.T) {
	f := newFixture(t)
	labelled := f.order(1)
	huge := f.order(5000)
	late := f.order(1)
	labelled.Config.Wake.HostLabels = map[string]string{"disk": "ssd", "gpu": "yes"}
	late.Limit = f.Offer(late).OrdersFilled + 1
	f.launch(f.order(1).Config)
	for reason, order := range map[string]cluster.Order{
		"lacks the label gpu=yes": labelled,
		"has only 4096 MB":        huge,
		"since its offer":         late,
	} {
		_, err := f.Create(order)
		ErrorContains(t, err, reason)
	}
	f.wantUsed(1, 0)
}

// peerCopies is a Fetcher whose nodes have these bytes, whatever is asked for.
type peerCopies [][]byte

func (c peerCopies) FetchBlob(_ context.Context, _, _ string, store func(io.Reader) error) (err error) {
	for _, data := range c {
		if err = store(bytes.NewReader(data)); err == nil {
			break
		}
	}
	return err
}

func TestAFetchedBundleMustMatchItsDigest(t *testing.T) {
	f := newFixture(t)
	read := func(image string) []byte {
		file, err := f.OpenBlob(strings.TrimPrefix(image, machine.BundlePrefix))
		Check(t, err)
		defer file.Close()
		data, err := io.ReadAll(file)
		Check(t, err)
		return data
	}
	order := f.order(1)
	right := read(f.image)
	wrong := read(f.upload(map[string]string{"greeting": "other"}))
	file, err := f.OpenBlob(strings.TrimPrefix(f.image, machine.BundlePrefix))
	Check(t, err)
	Check(t, file.Close())
	Check(t, os.Remove(file.Name()))

	f.opts.Fetcher = peerCopies{wrong}
	_, err = f.Create(order)
	ErrorContains(t, err, "does not match its digest")
	f.wantUsed(0, 0)
	f.opts.Fetcher = peerCopies{wrong, right}
	f.launch(order.Config)
}
