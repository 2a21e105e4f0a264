package container

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"rouse/hostd/internal/drivers/driver"
	"rouse/hostd/internal/drivers/supervisor"
	. "rouse/internal/lab/testenv"
	"rouse/internal/model/machine"
)

// fakeContainer counts the containers that exist. The conformance suite tests the pool with real containers.
type fakeContainer struct{ alive *atomic.Int64 }

func (fakeContainer) Launch(context.Context) (*supervisor.Handle, error) { return nil, nil }
func (c fakeContainer) Discard()                                         { c.alive.Add(-1) }

func TestThePoolKeepsTheMachinesThatStoppedLast(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var alive atomic.Int64
		p := newPool(func(context.Context, driver.Machine, uint64) (precreated, error) {
			time.Sleep(100 * time.Millisecond)
			if alive.Add(1) > poolSize+1 {
				t.Errorf("%d containers exist", alive.Load())
			}
			return fakeContainer{&alive}, nil
		})
		nth := func(n int) driver.Machine {
			return driver.Machine{Spec: &machine.Spec{ID: fmt.Sprint(n), Version: "v"}}
		}
		const last = 5 * poolSize
		for n := 1; n <= last; n++ {
			p.add(nth(n), 1, time.Now())
			time.Sleep(time.Duration(n%7) * 30 * time.Millisecond)
		}
		p.add(nth(0), 1, time.Now().Add(-time.Hour))
		time.Sleep(time.Minute)
		Equal(t, "containers", alive.Load(), poolSize)
		Equal(t, "a machine that stopped long ago has a container", p.take(nth(0), 1) != nil, false)
		Equal(t, "the first machine has a container", p.take(nth(1), 1) != nil, false)
		Equal(t, "another run gets the container", p.take(nth(last-1), 2) != nil, false)
		p.take(nth(last), 1).Discard()

		p.add(nth(last), 2, time.Now())
		synctest.Wait()
		p.take(nth(last), 2).Discard() // take waits for a container that is being created
		p.close()
		Equal(t, "containers after close", alive.Load(), 0)
	})
}
