package telemetry

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"time"

	"golang.org/x/time/rate"

	"rouse/internal/base/version"
)

const maxResponseBytes = 64 << 10

// otlpClient posts export requests to one receiver, as gzipped protobuf.
type otlpClient struct {
	receiver  *receiver
	transport *http.Transport
	refusals  rate.Sometimes
	logger    *slog.Logger
}

func newOTLPClient(r *receiver, logger *slog.Logger) *otlpClient {
	transport := &http.Transport{
		Proxy:             http.ProxyFromEnvironment,
		TLSClientConfig:   r.tls.Clone(),
		ForceAttemptHTTP2: true,
		IdleConnTimeout:   time.Minute,
		HTTP2:             &http.HTTP2Config{SendPingTimeout: 15 * time.Second},
	}
	return &otlpClient{receiver: r, transport: transport, refusals: rate.Sometimes{Interval: time.Minute}, logger: logger}
}

// export sends a request that has count records or spans, and returns how many the receiver has
// refused for good. Only a refusal of the data is final: a wrong path or credential is an error, since
// the data may yet be sent once the operator has put that right.
func (c *otlpClient) export(ctx context.Context, request message, count int) (rejected int, err error) {
	status, body, err := c.post(ctx, request)
	switch {
	case err != nil:
		return 0, err
	case status == http.StatusBadRequest, status == http.StatusRequestEntityTooLarge, status == http.StatusUnprocessableEntity:
		rejected = count
	case status/100 != 2:
		return 0, fmt.Errorf("%s answered %d %s", c.receiver.url.Host, status, http.StatusText(status))
	default:
		rejected = int(min(rejectedCount(body), uint64(count)))
	}
	if rejected > 0 {
		c.refusals.Do(func() {
			c.logger.Warn("an OTLP receiver has rejected data, which is not sent again", "receiver", c.receiver.url.Host, "status", status, "rejected", rejected)
		})
	}
	return rejected, nil
}

// post follows no redirect, which would take the credentials elsewhere.
func (c *otlpClient) post(ctx context.Context, request message) (status int, body message, err error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, c.receiver.url.String(), bytes.NewReader(gzipped(request)))
	if err != nil {
		return 0, nil, err
	}
	req.Header = c.receiver.header.Clone()
	req.Header.Set("Content-Type", "application/x-protobuf")
	req.Header.Set("Content-Encoding", "gzip")
	req.Header.Set("User-Agent", "rouse/"+version.Number)
	resp, err := c.transport.RoundTrip(req)
	if err != nil {
		return 0, nil, fmt.Errorf("post to %s: %w", c.receiver.url.Host, withoutReceiversText(err))
	}
	defer resp.Body.Close()
	body, _ = io.ReadAll(io.LimitReader(resp.Body, maxResponseBytes)) // the status has said what became of the request
	return resp.StatusCode, body, nil
}

// withoutReceiversText keeps the errors of the network and of TLS. Any other may quote a malformed
// response, which may be the request's own headers.
func withoutReceiversText(err error) error {
	_, ofNetwork := errors.AsType[net.Error](err)
	_, ofCertificate := errors.AsType[*tls.CertificateVerificationError](err)
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	if ofNetwork || ofCertificate || notTLS || errors.Is(err, context.Canceled) || errors.Is(err, io.EOF) {
		return err
	}
	return errors.New("it gave no valid HTTP response: check that this is its port for OTLP over HTTP, and not gRPC")
}

func gzipped(data []byte) []byte {
	var out bytes.Buffer
	w, _ := gzip.NewWriterLevel(&out, gzip.BestSpeed) // the level is valid, and a buffer's writes do not fail
	_, _ = w.Write(data)
	_ = w.Close()
	return out.Bytes()
}

func (c *otlpClient) close() { c.transport.CloseIdleConnections() }
