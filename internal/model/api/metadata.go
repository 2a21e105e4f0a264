package api

// MetadataRequest sets several keys.
type MetadataRequest struct {
	Metadata map[string]*string `json:"metadata"`
}
