package client

import (
	"context"
	"net/http"
	"net/url"

	"rouse/internal/model/api"
)

// Volumes lists an app's volumes, oldest first.
func (c *Client) Volumes(ctx context.Context, app string) ([]api.Volume, error) {
	return call[[]api.Volume](ctx, c, http.MethodGet, appPath(app)+"/volumes", nil)
}

// CreateVolume creates an empty volume.
func (c *Client) CreateVolume(ctx context.Context, app string, req api.VolumeRequest) (api.Volume, error) {
	return post[api.Volume](ctx, c, appPath(app)+"/volumes", req)
}

// DestroyVolume deletes a volume with its data.
func (c *Client) DestroyVolume(ctx context.Context, app, id string) error {
	return c.do(ctx, http.MethodDelete, appPath(app)+"/volumes/"+url.PathEscape(id))
}

// ExtendVolume makes a volume larger, and restarts its machine if that is running.
func (c *Client) ExtendVolume(ctx context.Context, app, id string, sizeGB int) (api.Extended, error) {
	return send[api.Extended](ctx, c, http.MethodPut, appPath(app)+"/volumes/"+url.PathEscape(id)+"/extend", api.ExtendRequest{SizeGB: sizeGB})
}
