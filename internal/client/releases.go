package client

import (
	"context"
	"net/http"
	"net/url"

	"rouse/internal/model/api"
	"rouse/internal/model/cluster"
)

// Releases lists an app's latest releases, newest first.
func (c *Client) Releases(ctx context.Context, app string) ([]cluster.Release, error) {
	return call[[]cluster.Release](ctx, c, http.MethodGet, appPath(app)+"/releases", nil)
}

// BeginRelease records that a deploy begins.
func (c *Client) BeginRelease(ctx context.Context, app string, req api.ReleaseRequest) (cluster.Release, error) {
	return post[cluster.Release](ctx, c, appPath(app)+"/releases", req)
}

// EndRelease records how a deploy ended, as api.Outcome says.
func (c *Client) EndRelease(ctx context.Context, app, id string, status cluster.ReleaseStatus) (cluster.Release, error) {
	return post[cluster.Release](ctx, c, appPath(app)+"/releases/"+url.PathEscape(id), api.Outcome{Status: status})
}

// Secrets lists an app's secrets, without their values.
func (c *Client) Secrets(ctx context.Context, app string) (api.SecretList, error) {
	return call[api.SecretList](ctx, c, http.MethodGet, appPath(app)+"/secrets", nil)
}

// SetSecrets sets some secrets, and deletes those with no value. It changes no machine.
func (c *Client) SetSecrets(ctx context.Context, app string, values map[string]*string) error {
	_, err := post[api.SecretList](ctx, c, appPath(app)+"/secrets", api.SecretsRequest{Values: values})
	return err
}
