package api

import "rouse/internal/model/imageref"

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
	// Declared comes with Image. A node of release 1.0.0 leaves it out.
	Declared imageref.Declared `json:"declared,omitzero"`
}
