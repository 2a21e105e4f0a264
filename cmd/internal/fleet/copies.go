package fleet

// This file makes volumes that have data: from a snapshot, another volume or a file. The node that
// is to keep the data always asks for it, so every copy is a delta.Source.

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"sync"

	"rouse/internal/model/delta"
	"rouse/internal/model/machine"
	"rouse/internal/peer"
)

const (
	callRead       = peer.Stream[readRequest]("/v1/fleet/read-volume")
	callCopyVolume = peer.Method[copyRequest, machine.Volume]("/v1/fleet/copy-volume")
)

func (f *Fleet) serveCopies() {
	callRead.Serve(f.Control, f.readHere)
	callCopyVolume.Serve(f.Control, f.copyVolumeHere)
}

// Origin is where some data is to be had. It has one of Volume, Snapshot and Upload.
type Origin struct {
	Node   string `json:"node"`
	App    string `json:"app"`
	Volume string `json:"volume,omitempty"`
	// Last is set for the last changes in a move.
	Last     bool   `json:"last,omitempty"`
	Snapshot string `json:"snapshot,omitempty"`
	Place    string `json:"place,omitempty"`
	Upload   string `json:"upload,omitempty"`
}

// OriginOfVolume returns a volume as it is when it is read.
func (f *Fleet) OriginOfVolume(v machine.Volume) (Origin, error) {
	return Origin{Node: v.Host, App: v.App, Volume: v.ID}, f.checkCopies(v)
}

// OriginOfSnapshot returns a snapshot's data.
func (f *Fleet) OriginOfSnapshot(s machine.Snapshot) (Origin, error) {
	if s.Error != "" {
		return Origin{}, machine.Errorf(machine.ErrPrecondition, "snapshot %s cannot be used: %s", s.ID, s.Error)
	}
	return Origin{Node: f.nodeOf(s.Place), App: s.App, Snapshot: s.ID, Place: s.Place}, nil
}

// upload is a file that is arriving at this node's API.
type upload struct {
	reading sync.Mutex // guards data, which is nil once it has been read
	data    *delta.Reader
}

// OriginOfUpload lets one host read data, until done.
func (f *Fleet) OriginOfUpload(data *delta.Reader) (_ Origin, done func()) {
	ticket := rand.Text()
	u := &upload{data: data}
	f.uploads.Store(ticket, u)
	return Origin{Node: f.Self, Upload: ticket}, func() {
		f.uploads.Delete(ticket)
		u.reading.Lock()
		defer u.reading.Unlock()
		u.data = nil
	}
}

func (f *Fleet) readUpload(ticket string, w io.Writer) error {
	if found, ok := f.uploads.LoadAndDelete(ticket); ok {
		u := found.(*upload)
		u.reading.Lock()
		defer u.reading.Unlock()
		if u.data != nil {
			return u.data.CopyTo(w)
		}
	}
	return machine.Errorf(machine.ErrPrecondition, "the file went to a host that could not keep it: try again")
}

type readRequest struct {
	Origin
	Since delta.Mark `json:"since"`
}

// Source returns the data at an origin.
func (f *Fleet) Source(from Origin) delta.Source {
	return func(ctx context.Context, since delta.Mark, w io.Writer) error {
		return stream(ctx, f, from.Node, callRead, f.readHere, readRequest{from, since}, w)
	}
}

func (f *Fleet) readHere(ctx context.Context, r readRequest, w io.Writer) error {
	switch {
	case r.Upload != "":
		return f.readUpload(r.Upload, w)
	case r.Last:
		return f.Host.ReadLastChanges(ctx, r.Volume, r.Since, w)
	case r.Volume != "":
		return f.Host.ReadVolume(ctx, r.App, r.Volume, r.Since, w)
	}
	kept, err := f.Host.SnapshotsIn(r.Place)
	if err != nil {
		return err
	}
	return kept.Read(ctx, r.App, r.Snapshot, w)
}

type copyRequest struct {
	Volume machine.Volume `json:"volume"`
	From   Origin         `json:"from"`
}

// CopyVolume is CreateVolume for a volume that has the data at an origin.
func (f *Fleet) CopyVolume(ctx context.Context, v machine.Volume, config machine.Config, from Origin) (machine.Volume, error) {
	return f.PlaceVolume(ctx, v, config, f.objectToOldRelease, func(host string) (machine.Volume, error) {
		return call(ctx, f, host, callCopyVolume, f.copyVolumeHere, copyRequest{v, from})
	})
}

func (f *Fleet) copyVolumeHere(ctx context.Context, r copyRequest) (machine.Volume, error) {
	return f.Host.CopyVolume(ctx, r.Volume, f.Source(r.From))
}

const oldRelease = "has a release of Rouse that cannot copy a volume, and needs an upgrade"

func (f *Fleet) objectToOldRelease(host string) string {
	if p, _ := f.Peer(host); !p.CopiesVolumes {
		return oldRelease
	}
	return ""
}

// checkCopies fails unless a volume's host can be asked for its data.
func (f *Fleet) checkCopies(v machine.Volume) error {
	if _, err := f.Reach(v.Host); err != nil {
		return fmt.Errorf("volume %s is on a host that is down: %w", v.ID, err)
	}
	if f.objectToOldRelease(v.Host) != "" {
		return machine.Errorf(machine.ErrPrecondition, "volume %s is on %s, which %s", v.ID, v.Host, oldRelease)
	}
	return nil
}
