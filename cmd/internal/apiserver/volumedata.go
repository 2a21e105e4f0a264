package apiserver

// This file has the routes that carry a volume's data: into a new volume, and to and from a file.

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"time"

	"rouse/cmd/internal/fleet"
	"rouse/internal/model/api"
	"rouse/internal/model/delta"
	"rouse/internal/model/machine"
)

// stallTimeout is how long a client may keep an export or an import from going on.
const stallTimeout = 2 * time.Minute

// originOf returns the data of a snapshot or a volume, and a volume that would just hold it.
func (s *Server) originOf(r *http.Request, snapshotID, volumeID string) (from fleet.Origin, like machine.Volume, err error) {
	if snapshotID != "" {
		snapshot, err := s.findSnapshot(r, snapshotID)
		if err != nil {
			return from, like, err
		}
		keeper, _ := s.Fleet.Peer(snapshot.Place)
		from, err = s.Fleet.OriginOfSnapshot(snapshot)
		return from, machine.Volume{Name: snapshot.VolumeName, SizeGB: snapshot.SizeGB(), Region: keeper.Region}, err
	}
	if like, err = s.awaitVolume(r.Context(), r.PathValue("app"), volumeID); err != nil {
		return from, like, err
	}
	from, err = s.Fleet.OriginOfVolume(like)
	return from, like, err
}

// copyVolume is createVolume for a restore or a fork.
func (s *Server) copyVolume(r *http.Request, req api.VolumeRequest) (api.Volume, error) {
	if req.SnapshotID != "" && req.SourceVolumeID != "" {
		return api.Volume{}, machine.Errorf(machine.ErrInvalid, "a volume cannot have both a snapshot_id and a source_volume_id")
	}
	from, like, err := s.originOf(r, req.SnapshotID, req.SourceVolumeID)
	if err != nil {
		return api.Volume{}, err
	}
	return s.createFrom(r, req, from, like)
}

// createFrom gives up, and leaves nothing, if the client leaves.
func (s *Server) createFrom(r *http.Request, req api.VolumeRequest, from fleet.Origin, like machine.Volume) (api.Volume, error) {
	v, config, err := s.readVolumeRequest(r.PathValue("app"), req, like)
	if err != nil {
		return api.Volume{}, err
	}
	if v.SizeGB < like.SizeGB {
		return api.Volume{}, machine.Errorf(machine.ErrInvalid, "the data is that of a volume of %d GB, which cannot shrink to %d", like.SizeGB, v.SizeGB)
	}
	ctx, cancel := context.WithTimeout(r.Context(), machine.CopyTimeout)
	defer cancel()
	v, err = s.Fleet.CopyVolume(ctx, v, config, from)
	return s.showVolume(v), err
}

// importVolume is for admins alone, since a host's kernel mounts whatever the file holds.
func (s *Server) importVolume(r *http.Request) (api.Volume, error) {
	sizeGB, err := queryInt(r, "size_gb", 0, machine.MaxVolumeGB+1)
	if err := cmp.Or(err, s.awaitApp(r.Context(), r.PathValue("app"))); err != nil {
		return api.Volume{}, err
	}
	data, err := delta.OpenExport(r.Body)
	if err != nil {
		return api.Volume{}, err
	}
	from, done := s.Fleet.OriginOfUpload(data)
	defer done()
	req := api.VolumeRequest{Name: r.URL.Query().Get("name"), Region: r.URL.Query().Get("region"), SizeGB: sizeGB}
	return s.createFrom(r, req, from, machine.Volume{SizeGB: data.SizeGB()})
}

func (s *Server) exportVolume(w http.ResponseWriter, r *http.Request) {
	s.export(w, r, "", r.PathValue("id"))
}

func (s *Server) exportSnapshot(w http.ResponseWriter, r *http.Request) {
	s.export(w, r, r.PathValue("id"), "")
}

func (s *Server) export(w http.ResponseWriter, r *http.Request, snapshotID, volumeID string) {
	ctx, cancel := context.WithTimeout(r.Context(), machine.CopyTimeout)
	defer cancel()
	from, _, err := s.originOf(r, snapshotID, volumeID)
	if err == nil {
		err = s.Fleet.Source(from).Read(ctx, delta.Mark{}, func(data *delta.Reader) error {
			w.Header().Set("Content-Type", "application/octet-stream")
			_ = data.Export(patientWriter{w}) // it fails only if the client has left, and the file carries any other error
			return nil
		})
	}
	if err != nil {
		s.writeError(w, r, err)
	}
}

// patientWriter and patientBody give each write or read a deadline of its own, however long the whole takes.
type (
	patientWriter struct{ http.ResponseWriter }
	patientBody   struct {
		io.ReadCloser
		w http.ResponseWriter
	}
)

func (w patientWriter) Write(p []byte) (int, error) {
	_ = http.NewResponseController(w.ResponseWriter).SetWriteDeadline(time.Now().Add(stallTimeout))
	return w.ResponseWriter.Write(p)
}

func (b patientBody) Read(p []byte) (int, error) {
	control := http.NewResponseController(b.w)
	_ = control.SetReadDeadline(time.Now().Add(stallTimeout))
	defer func() { _ = control.SetReadDeadline(time.Time{}) }() // a deadline that passed would cancel the request
	return b.ReadCloser.Read(p)
}

// withPatientBody is for a route whose body may take any time to arrive.
func (r route) withPatientBody() route {
	next := r.handler
	r.handler = http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		req.Body = patientBody{req.Body, w}
		next.ServeHTTP(w, req)
	})
	return r
}
