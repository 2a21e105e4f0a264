package volumebench

// This file measures snapshots and moves, of a small volume beside a large one.

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"rouse/internal/base/tasks"
	"rouse/internal/lab/ledger"
	"rouse/internal/lab/report"
	"rouse/internal/model/machine"
	"rouse/loadtest/internal/harness"
)

const (
	// Both volumes are filled to filledMBPerGB, and each snapshot follows changedMB.
	filledMBPerGB = 700
	changedMB     = 10
	// maxMoves spares the large volume's copies, which take long.
	maxMoves = 3
)

func (b *bench) timeSnapshotsAndMoves(ctx context.Context) error {
	sizes := []int{1, b.Gigabytes}
	ledgers, err := b.deploy(ctx, ledger.SQLite, machine.Mount{SizeGB: sizes[0]}, machine.Mount{SizeGB: sizes[1]})
	for i := 0; i < len(ledgers) && err == nil; i++ {
		b.Progressf("filling %d GB, and taking its first snapshot", sizes[i])
		_, err = b.timeSnapshot(ctx, ledgers[i], sizes[i]*filledMBPerGB)
	}
	if err != nil {
		return err
	}
	snapshots, err := inTurn(b.Rounds, ledgers, func(l harness.Ledger) (time.Duration, error) { return b.timeSnapshot(ctx, l, changedMB) })
	if err != nil {
		return err
	}
	b.Report.AddRounds("snapshot", fmt.Sprintf("a snapshot of 1 GB, after %d MB of changes", changedMB), snapshots[0], report.Millis)
	b.Report.AddRounds("snapshot_ratio", fmt.Sprintf("  of %d GB, as a multiple of that", b.Gigabytes), ratios(snapshots[1], snapshots[0]), report.Times)

	if _, err = b.deploy(ctx, ledger.SQLite, mirrored); err != nil {
		return err
	}
	b.Progressf("moving each")
	pauses, err := inTurn(min(b.Rounds, maxMoves), b.deployed, func(l harness.Ledger) (time.Duration, error) { return b.timeMove(ctx, l) })
	if err != nil {
		return err
	}
	b.Report.AddRounds("move_pause", "the longest commit during a move of 1 GB, less the app's boot", pauses[0], report.Millis)
	b.Report.AddRounds("large_move_pause", fmt.Sprintf("  of %d GB", b.Gigabytes), pauses[1], report.Millis)
	b.Report.AddRounds("mirrored_move_pause", "  of a mirrored volume, to its mirror's host", pauses[2], report.Millis)
	return nil
}

// timeSnapshot has the app write some megabytes, and times the snapshot that follows.
func (b *bench) timeSnapshot(ctx context.Context, l harness.Ledger, megabytes int) (time.Duration, error) {
	_, writeErr := l.TimeWrite(ctx, megabytes)
	v, err := l.Volume(ctx)
	if err := errors.Join(writeErr, err); err != nil {
		return 0, err
	}
	began := time.Now()
	_, err = b.Client.TakeSnapshot(ctx, l.Name, v.ID)
	return time.Since(began), err
}

// timeMove fails if a commit does, or one is lost.
func (b *bench) timeMove(ctx context.Context, l harness.Ledger) (time.Duration, error) {
	if err := harness.Retry(ctx, func() error { return l.CheckReady(ctx) }); err != nil {
		return 0, err
	}
	v, err := l.Volume(ctx)
	if err != nil {
		return 0, err
	}
	moving, moved := context.WithCancel(ctx)
	var longest time.Duration
	var commitErr error
	var committing sync.WaitGroup
	committing.Go(func() { longest, commitErr = commitUntil(ctx, moving, l) })
	_, err = b.Client.MoveVolume(ctx, l.Name, v.ID, "")
	moved()
	committing.Wait()
	boot, bootErr := l.BootTime(ctx)
	return longest - boot, errors.Join(err, commitErr, bootErr)
}

// commitUntil commits at a steady pace until done ends, and returns the longest that a commit took.
func commitUntil(ctx, done context.Context, l harness.Ledger) (longest time.Duration, _ error) {
	for last := 0; tasks.Pause(done, 10*time.Millisecond); {
		began := time.Now()
		_, position, err := l.Append(ctx, 0)
		if err != nil {
			return 0, err
		}
		if position <= last {
			return 0, fmt.Errorf("entry %d was lost in a move", last)
		}
		last = position
		longest = max(longest, time.Since(began))
	}
	return longest, nil
}
