package abuse

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
)

const (
	bundleBytes = 1 << 20
	// maxUploads bounds what a run can put on the disk of a node that refuses nothing.
	maxUploads = 500
)

// APIFlood lists the machines of the target's app, as fast as the node answers.
func APIFlood(connections int) Abuser {
	return Abuser{clients: connections, callsAPI: true, attempt: onConnection(func(_ context.Context, c *connection) {
		c.flood(c.run.apiRequest("GET /v1/apps/"+c.run.App+"/machines", nil))
	})}
}

// UnusedUploads uploads bundles of 1 MiB that no machine will use, each unlike the others.
func UnusedUploads(connections int) Abuser {
	return Abuser{clients: connections, callsAPI: true, attempt: onConnection(uploadBundles)}
}

func uploadBundles(ctx context.Context, c *connection) {
	for c.run.uploads.Add(1) <= maxUploads {
		bundle, err := randomBundle()
		if err != nil {
			return
		}
		if !isSuccess(c.exchange(c.run.apiRequest("POST /v1/bundles", bundle))) {
			return
		}
	}
	<-ctx.Done() // a return would count as a rebuff
}

func (r *run) apiRequest(methodAndPath string, body []byte) []byte {
	head := fmt.Appendf(nil, "%s HTTP/1.1\r\nHost: %s\r\nAuthorization: Bearer %s\r\nContent-Length: %d\r\n\r\n",
		methodAndPath, r.addr, r.Token, len(body))
	return append(head, body...)
}

// randomBundle returns a gzipped tar of one file, which no node can compress or has had before.
func randomBundle() ([]byte, error) {
	var bundle bytes.Buffer
	zipped, err := gzip.NewWriterLevel(&bundle, gzip.NoCompression)
	if err != nil {
		return nil, err
	}
	archive := tar.NewWriter(zipped)
	headerErr := archive.WriteHeader(&tar.Header{Name: "noise", Mode: 0o644, Size: bundleBytes})
	_, copyErr := io.CopyN(archive, rand.Reader, bundleBytes)
	archiveErr := archive.Close()
	zipErr := zipped.Close()
	return bundle.Bytes(), errors.Join(headerErr, copyErr, archiveErr, zipErr)
}
