package volumebench

// This file measures what a mirror costs, and how soon it takes over.

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"
	"time"

	"rouse/internal/base/tasks"
	"rouse/internal/client"
	"rouse/internal/lab/ledger"
	"rouse/internal/lab/report"
	"rouse/loadtest/internal/harness"
	"rouse/loadtest/internal/server"
)

func (b *bench) timeCommits(ctx context.Context) error {
	const commits = 300
	for _, engine := range b.engines {
		ledgers, err := b.deploy(ctx, engine, plain, mirrored)
		if err != nil {
			return err
		}
		each, err := inTurn(b.Rounds, ledgers, func(l harness.Ledger) (time.Duration, error) {
			took, err := l.TimeCommits(ctx, commits)
			return took / commits, err
		})
		if err != nil {
			return err
		}
		key := string(engine) + "_commit"
		b.Report.AddRounds(key, fmt.Sprintf("a commit of %s on a plain volume", engine), each[0], report.Millis)
		b.Report.AddRounds(key+"_ratio", "  on a mirrored one, as a multiple of that", ratios(each[1], each[0]), report.Times)
	}
	return nil
}

func (b *bench) timeFiles(ctx context.Context) error {
	ledgers, err := b.deploy(ctx, ledger.SQLite, plain, mirrored)
	if err != nil {
		return err
	}
	writes, err := inTurn(b.Rounds, ledgers, func(l harness.Ledger) (time.Duration, error) { return l.TimeWrite(ctx, b.Megabytes) })
	if err != nil {
		return err
	}
	reads, err := inTurn(b.Rounds, ledgers, func(l harness.Ledger) (time.Duration, error) {
		if _, err := l.TimeWrite(ctx, b.Megabytes); err != nil { // which empties the machine's cache
			return 0, err
		}
		if err := b.dropHostCache(ctx, l); err != nil {
			return 0, err
		}
		return l.TimeRead(ctx, b.Megabytes)
	})
	if err != nil {
		return err
	}
	b.Report.AddRounds("write", fmt.Sprintf("writing and syncing %d MB on a plain volume", b.Megabytes), writes[0], report.Millis)
	b.Report.AddRounds("write_rate", "  a mirrored one's rate, as a multiple of that", ratios(writes[0], writes[1]), report.Times)
	b.Report.AddRounds("read", "reading it from the disk", reads[0], report.Millis)
	b.Report.AddRounds("read_rate", "  a mirrored one's rate, as a multiple of that", ratios(reads[0], reads[1]), report.Times)
	return nil
}

func (b *bench) serverOf(host string) server.Server {
	return server.Server{Dir: b.NodeNamed(host).StateDir()}
}

func (b *bench) dropHostCache(ctx context.Context, l harness.Ledger) error {
	v, err := l.Volume(ctx)
	if err != nil {
		return err
	}
	file, err := os.Open(b.serverOf(v.Host).VolumeFile(v.ID))
	if err != nil {
		return err
	}
	defer file.Close()
	return ledger.DropCache(file)
}

func (b *bench) timeFailovers(ctx context.Context) error {
	for _, engine := range b.engines {
		ledgers, err := b.deploy(ctx, engine, mirrored)
		if err != nil {
			return err
		}
		var boots []float64
		beyondBoot, err := inTurn(b.Rounds, ledgers, func(l harness.Ledger) (time.Duration, error) {
			took, boot, err := b.timeFailover(ctx, l)
			boots = append(boots, boot.Seconds()*1000)
			return took - boot, err
		})
		if err != nil {
			return err
		}
		key := string(engine) + "_failover"
		b.Report.AddRounds(key, fmt.Sprintf("from a silent host to the first commit of %s, less its boot", engine), beyondBoot[0], report.Millis)
		b.Report.AddRounds(key+"_boot", "  that boot, with its recovery", boots, report.Millis)
	}
	return nil
}

// timeFailover stops every process of the primary's host but its machines. It fails if a commit from before is lost.
func (b *bench) timeFailover(ctx context.Context, l harness.Ledger) (took, boot time.Duration, err error) {
	if err := harness.Retry(ctx, func() error { return l.CheckReady(ctx) }); err != nil {
		return 0, 0, err
	}
	v, volumeErr := l.Volume(ctx)
	_, before, err := l.Append(ctx, 0)
	if err := errors.Join(volumeErr, err); err != nil {
		return 0, 0, err
	}
	node := b.NodeNamed(v.Host)
	began := time.Now()
	b.serverOf(v.Host).SignalVolumeServers(syscall.SIGSTOP)
	err = node.Pause()
	defer func() {
		b.serverOf(v.Host).SignalVolumeServers(syscall.SIGCONT)
		err = errors.Join(err, node.Resume(), b.StartNodes(ctx))
	}()
	if err != nil {
		return 0, 0, err
	}
	after, err := awaitCommit(ctx, l)
	took = time.Since(began)
	if err == nil && after <= before {
		err = fmt.Errorf("the standby lacks entry %d", before)
	}
	if err != nil {
		return 0, 0, err
	}
	boot, err = l.BootTime(ctx)
	return took, boot, err
}

// awaitCommit returns the position of the first commit to succeed. Each is sent whatever becomes of
// the others, since one that has reached the silent host is not tried again.
func awaitCommit(ctx context.Context, l harness.Ledger) (position int, _ error) {
	var committing sync.WaitGroup
	defer committing.Wait()
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	committed := make(chan int, 1)
	for {
		committing.Go(func() {
			if _, position, err := l.Append(ctx, 0); err == nil {
				select {
				case committed <- position:
				default:
				}
			}
		})
		select {
		case position := <-committed:
			return position, nil
		case <-time.After(50 * time.Millisecond):
		case <-ctx.Done():
			return 0, errors.New("no standby has taken over")
		}
	}
}

// timeWakes puts the hosts RoundTrip apart, so that each trip between them shows.
func (b *bench) timeWakes(ctx context.Context) error {
	if err := b.startDistantCluster(ctx); err != nil {
		return err
	}
	ledgers, err := b.deploy(ctx, ledger.SQLite, plain, mirrored)
	if err != nil {
		return err
	}
	each, err := inTurn(5*b.Rounds, ledgers, func(l harness.Ledger) (time.Duration, error) {
		v, err := l.Volume(ctx)
		if err == nil {
			err = b.Client.Act(ctx, l.Name, *v.Machine, client.Suspend)
		}
		if err != nil {
			return 0, err
		}
		tasks.Pause(ctx, 200*time.Millisecond)
		began := time.Now()
		_, err = l.Ping(ctx)
		return time.Since(began), err
	})
	if err != nil {
		return err
	}
	excess := report.Median(each[1]) - report.Median(each[0])
	b.Report.AddRounds("wake", "waking a suspended machine with a plain volume", each[0], report.Millis)
	b.Report.Add("wake_excess", fmt.Sprintf("  more with a mirror that is %s away", b.RoundTrip), excess, report.Millis)
	if b.RoundTrip > 0 {
		b.Report.Add("wake_round_trips", "  in round trips", excess/(b.RoundTrip.Seconds()*1000), report.Times)
	}
	return nil
}

func (b *bench) startDistantCluster(ctx context.Context) error {
	if err := b.CloseCluster(); err != nil {
		return err
	}
	b.Image = ""
	b.SimulateNetwork()
	_, edgeErr := b.AddNode("near-edge", "local", "--roles", "edge")
	first, firstErr := b.AddNode("distant-1", "local", "--roles", "host")
	second, secondErr := b.AddNode("distant-2", "local", "--roles", "host")
	if err := errors.Join(edgeErr, firstErr, secondErr); err != nil {
		return err
	}
	b.Cluster.Network.SetRoundTrip(first.Site, second.Site, b.RoundTrip)
	return b.StartNodes(ctx)
}
