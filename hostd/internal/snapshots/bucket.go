package snapshots

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"path"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"rouse/internal/model/machine"
)

// The variables that have a bucket's secrets, which a flag would show to every user of the server.
const (
	KeyVariable       = "ROUSE_BUCKET_KEY"
	AccessKeyVariable = "AWS_ACCESS_KEY_ID"
	SecretKeyVariable = "AWS_SECRET_ACCESS_KEY"
)

const (
	minKeyLength  = 32
	objectTimeout = 2 * time.Minute
	listTimeout   = 30 * time.Minute
)

// Bucket says where in S3 snapshots go. The zero value is no bucket.
type Bucket struct {
	// URL is http or https, with the bucket's name and any prefix as its path.
	URL string
	// Region may be empty, and the server is then asked.
	Region               string
	AccessKey, SecretKey string
	// Key encrypts the snapshots, which nobody can restore without it.
	Key string
}

// Open checks the settings, and does not reach the server.
func (b Bucket) Open() (*Repository, error) {
	u, err := url.Parse(b.URL)
	if err != nil || u.Scheme != "https" && u.Scheme != "http" || strings.Trim(u.Path, "/") == "" || u.User != nil || u.RawQuery != "" {
		return nil, errors.New("--bucket is not like https://s3.example.com/BUCKET or https://s3.example.com/BUCKET/PREFIX")
	}
	if b.AccessKey == "" || b.SecretKey == "" {
		return nil, fmt.Errorf("--bucket needs %s and %s", AccessKeyVariable, SecretKeyVariable)
	}
	if len(b.Key) < minKeyLength {
		return nil, fmt.Errorf("--bucket needs %s, the same on every node: make one with `rouse keygen`, and keep a copy elsewhere", KeyVariable)
	}
	client, err := minio.New(u.Host, &minio.Options{
		Creds:      credentials.NewStaticV4(b.AccessKey, b.SecretKey, ""),
		Secure:     u.Scheme == "https",
		Region:     b.Region,
		MaxRetries: 4,
	})
	if err != nil {
		return nil, fmt.Errorf("--bucket: %w", err)
	}
	name, prefix, _ := strings.Cut(strings.Trim(u.Path, "/"), "/")
	sealing, err := newSealingCodec(b.Key)
	return newRepository(machine.PlaceBucket, objects{client, name, prefix}, sealing), err
}

// objects is a bucket's store.
type objects struct {
	client         *minio.Client
	bucket, prefix string
}

func (o objects) put(ctx context.Context, name string, data []byte) error {
	ctx, cancel := context.WithTimeout(ctx, objectTimeout)
	defer cancel()
	// With the MD5, the server refuses an object that was damaged on its way.
	options := minio.PutObjectOptions{SendContentMd5: true, DisableContentSha256: true, DisableMultipart: true}
	if _, err := o.client.PutObject(ctx, o.bucket, path.Join(o.prefix, name), bytes.NewReader(data), int64(len(data)), options); err != nil {
		return fmt.Errorf("write to the bucket: %w", err)
	}
	return nil
}

func (o objects) get(ctx context.Context, name string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, objectTimeout)
	defer cancel()
	body, _, _, err := minio.Core{Client: o.client}.GetObject(ctx, o.bucket, path.Join(o.prefix, name), minio.GetObjectOptions{})
	if minio.ToErrorResponse(err).Code == minio.NoSuchKey {
		return nil, fs.ErrNotExist
	}
	if err != nil {
		return nil, fmt.Errorf("cannot be fetched: %w", err)
	}
	defer body.Close()
	return io.ReadAll(io.LimitReader(body, maxObject))
}

func (o objects) remove(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeout(ctx, objectTimeout)
	defer cancel()
	return o.client.RemoveObject(ctx, o.bucket, path.Join(o.prefix, name), minio.RemoveObjectOptions{})
}

func (o objects) list(ctx context.Context, dir string) (names []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	for object := range o.client.ListObjectsIter(ctx, o.bucket, minio.ListObjectsOptions{Prefix: path.Join(o.prefix, dir) + "/"}) {
		if object.Err != nil {
			return nil, object.Err
		}
		names = append(names, path.Base(object.Key))
	}
	return names, ctx.Err() // a list that was cut short must not pass for the whole
}
