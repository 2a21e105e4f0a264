package api

import (
	"context"
	"encoding/json"
	"net/http"
	"sync"
	"time"

	"rouse/internal/imageref"
	"rouse/internal/machine"
)

const (
	pinTimeout       = 2 * time.Minute
	progressInterval = 100 * time.Millisecond
)

// Bundle answers the upload of a directory.
type Bundle struct {
	Image string `json:"image"`
}

// Blob is a part of an image that the node has.
type Blob struct {
	Digest string `json:"digest"`
}

// PullProgress is one line of the answer to a pull. The last has Image or Error.
type PullProgress struct {
	Done  int64  `json:"done_bytes"`
	Total int64  `json:"total_bytes"`
	Image string `json:"image,omitempty"`
	Error string `json:"error,omitempty"`
}

func (s *Server) addBundle(r *http.Request) (Bundle, error) {
	ref, err := s.Fleet.Host.AddBundle(r.Context(), r.Body)
	return Bundle{Image: ref}, err
}

func (s *Server) addBlob(r *http.Request) (Blob, error) {
	digest := r.PathValue("digest")
	if !imageref.IsDigest(digest) {
		return Blob{}, machine.Errorf(machine.ErrInvalid, "%q is not a digest: write sha256: and 64 hex digits", digest)
	}
	return Blob{digest}, s.Fleet.Host.AddBlob(digest, max(r.ContentLength, 0), r.Body)
}

func (s *Server) getBlob(r *http.Request) (Blob, error) {
	file, err := s.Fleet.Host.OpenBlob(r.PathValue("digest"))
	if err == nil {
		file.Close()
	}
	return Blob{r.PathValue("digest")}, err
}

func (s *Server) pullImage(w http.ResponseWriter, r *http.Request) {
	control := http.NewResponseController(w)
	_ = control.SetReadDeadline(time.Now().Add(transferTimeout))
	req, err := readJSON[imageref.Pull](r)
	if err != nil {
		s.writeError(w, r, err)
		return
	}
	ctx, cancel := context.WithTimeout(r.Context(), uploadTimeout)
	defer cancel()
	w.Header().Set("Content-Type", "application/x-ndjson")
	var mu sync.Mutex
	var line PullProgress
	var sentAt time.Time
	send := func() {
		sentAt = time.Now()
		_ = control.SetWriteDeadline(sentAt.Add(transferTimeout))
		if json.NewEncoder(w).Encode(line) != nil || control.Flush() != nil {
			cancel()
		}
	}
	image, err := s.Fleet.Host.PullImage(ctx, req, func(done, total int64) {
		mu.Lock()
		defer mu.Unlock()
		if line.Done, line.Total = done, total; time.Since(sentAt) >= progressInterval {
			send()
		}
	})
	if err != nil {
		line.Error = err.Error()
	} else {
		line.Image = image
	}
	send()
}
