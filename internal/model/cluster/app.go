package cluster

import "time"

// App is an app's record. An app is only a name that machines belong to:
// everything about running it is in their configs.
type App struct {
	ID        string    `json:"id"`
	Name      string    `json:"name"`
	CreatedAt time.Time `json:"created_at"`
}
