// Package client calls a node's API. An error from the API is an *api.Error.
package client

import (
	"bytes"
	"cmp"
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"rouse/internal/model/api"
)

// answerTimeout covers the slowest operation: a drain, a stop and an unpack.
const answerTimeout = 30 * time.Minute

// Client is safe for concurrent use.
type Client struct {
	url, token, nonce string
	http              *http.Client
}

// ErrNoAnswer is the kind of error for a request that did not reach a node, or got no answer.
var ErrNoAnswer = errors.New("no answer from the API")

// New returns a Client for the API at the base URL.
func New(baseURL, token string) *Client {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.ResponseHeaderTimeout = answerTimeout
	transport.MaxIdleConnsPerHost = 64
	return &Client{url: strings.TrimSuffix(baseURL, "/"), token: token, http: &http.Client{Transport: transport}}
}

// URL returns the API's base URL.
func (c *Client) URL() string { return c.url }

// WithNonce returns a Client that takes leases with the nonce, and may change the machines that it has leased.
func (c *Client) WithNonce(nonce string) *Client {
	holder := *c
	holder.nonce = nonce
	return &holder
}

// Close closes idle connections.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// HasStatus reports whether err is an answer from the API with that status.
func HasStatus(err error, status int) bool {
	e, ok := errors.AsType[*api.Error](err)
	return ok && e.HTTPStatus == status
}

// open returns the body of a successful answer, which the caller closes.
func (c *Client) open(ctx context.Context, method, path string, body io.Reader) (io.ReadCloser, error) {
	req, err := http.NewRequestWithContext(ctx, method, c.url+path, body)
	if err != nil {
		return nil, err
	}
	if sized, ok := body.(sizedBody); ok {
		req.ContentLength = sized.size
	}
	req.Header.Set("Authorization", "Bearer "+c.token)
	if c.nonce != "" {
		req.Header.Set(api.NonceHeader, c.nonce)
	}
	resp, err := c.http.Do(req)
	if err != nil {
		return nil, c.explainNoAnswer(err)
	}
	if resp.StatusCode >= 300 {
		return nil, c.readRefusal(resp)
	}
	return resp.Body, nil
}

func (c *Client) explainNoAnswer(err error) error {
	if errors.As(err, new(x509.UnknownAuthorityError)) {
		return fmt.Errorf("the certificate of %s is from an unknown authority: set ROUSE_CA_FILE to that authority's", c.url)
	}
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return fmt.Errorf("%w at %s: %w", ErrNoAnswer, c.url, failed.Err)
	}
	return err
}

// readRefusal returns the error in a response, and closes its body.
func (c *Client) readRefusal(resp *http.Response) error {
	defer resp.Body.Close()
	failure := &api.Error{HTTPStatus: resp.StatusCode}
	if json.NewDecoder(io.LimitReader(resp.Body, 1<<20)).Decode(failure) != nil || failure.Message == "" {
		return fmt.Errorf("%s answered %s, and is not a node's API: check ROUSE_API", c.url, resp.Status)
	}
	return failure
}

func call[T any](ctx context.Context, c *Client, method, path string, body io.Reader) (value T, err error) {
	answer, err := c.open(ctx, method, path, body)
	if err != nil {
		return value, err
	}
	defer answer.Close()
	if err := json.NewDecoder(answer).Decode(&value); err != nil {
		return value, fmt.Errorf("%s gave an answer that is not the API's: %w", c.url, err)
	}
	return value, nil
}

func post[T, R any](ctx context.Context, c *Client, path string, request R) (T, error) {
	return send[T](ctx, c, http.MethodPost, path, request)
}

func send[T, R any](ctx context.Context, c *Client, method, path string, request R) (value T, err error) {
	body, err := json.Marshal(request)
	if err != nil {
		return value, err
	}
	return call[T](ctx, c, method, path, bytes.NewReader(body))
}

func (c *Client) do(ctx context.Context, method, path string) error {
	answer, err := c.open(ctx, method, path, nil)
	if err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, answer)
	return cmp.Or(err, answer.Close())
}
