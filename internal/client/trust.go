package client

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"net/url"

	"rouse/internal/model/api"
	"rouse/internal/model/cluster"
)

// Trust has the client check the API's certificate against roots, and not the system's.
func (c *Client) Trust(roots *x509.CertPool) {
	c.http.Transport.(*http.Transport).TLSClientConfig = &tls.Config{RootCAs: roots}
}

// Tokens lists the tokens, oldest first.
func (c *Client) Tokens(ctx context.Context) ([]cluster.Token, error) {
	return call[[]cluster.Token](ctx, c, http.MethodGet, "/v1/tokens", nil)
}

// CreateToken makes a token.
func (c *Client) CreateToken(ctx context.Context, req api.TokenRequest) (api.NewToken, error) {
	return post[api.NewToken](ctx, c, "/v1/tokens", req)
}

// RevokeToken ends a token on every node.
func (c *Client) RevokeToken(ctx context.Context, id string) (api.Revocation, error) {
	return call[api.Revocation](ctx, c, http.MethodDelete, "/v1/tokens/"+url.PathEscape(id), nil)
}

// Certificates lists an app's host names, or with no app all of them.
func (c *Client) Certificates(ctx context.Context, app string) ([]api.Certificate, error) {
	return call[[]api.Certificate](ctx, c, http.MethodGet, "/v1/certificates?app="+url.QueryEscape(app), nil)
}

// PutCertificate adds a host name, or replaces its certificate.
func (c *Client) PutCertificate(ctx context.Context, hostname string, req api.CertificateRequest) (api.Certificate, error) {
	return send[api.Certificate](ctx, c, http.MethodPut, "/v1/certificates/"+url.PathEscape(hostname), req)
}

// DeleteCertificate removes a host name.
func (c *Client) DeleteCertificate(ctx context.Context, hostname string) error {
	return c.do(ctx, http.MethodDelete, "/v1/certificates/"+url.PathEscape(hostname))
}
