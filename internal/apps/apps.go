// Package apps is the durable list of apps. An app is only a name that
// machines belong to; everything about running it is in their configs.
package apps

import (
	"time"

	bolt "go.etcd.io/bbolt"

	"rouse/internal/boltfile"
	"rouse/internal/machine"
)

var format = boltfile.Format{Version: 1, Bucket: []byte("apps")}

// App is the stored record of an app.
type App struct {
	ID        string    `json:"id"`
	Name      string    `json:"name"`
	CreatedAt time.Time `json:"created_at"`
}

// Store holds the apps. It is safe for concurrent use.
type Store struct{ db *bolt.DB }

// Open opens or creates the store at path.
func Open(path string) (*Store, error) {
	db, err := boltfile.Open(path, format)
	if err != nil {
		return nil, err
	}
	return &Store{db}, nil
}

// Close releases the file.
func (s *Store) Close() error { return s.db.Close() }

// Create adds an app, unless the name is invalid or taken.
func (s *Store) Create(name string) (App, error) {
	if err := machine.CheckName("app name", name); err != nil {
		return App{}, err
	}
	app, key := App{ID: machine.NewID(), Name: name, CreatedAt: time.Now().UTC()}, []byte(name)
	record, err := boltfile.Seal(key, app)
	if err != nil {
		return App{}, err
	}
	return app, s.db.Update(func(tx *bolt.Tx) error {
		bucket := tx.Bucket(format.Bucket)
		if bucket.Get(key) != nil {
			return machine.Errorf(machine.ErrNameTaken, "an app named %s already exists", name)
		}
		return bucket.Put(key, record)
	})
}

// Get returns the app with the given name.
func (s *Store) Get(name string) (app App, err error) {
	err = s.db.View(func(tx *bolt.Tx) error {
		record := tx.Bucket(format.Bucket).Get([]byte(name))
		if record == nil {
			return machine.Errorf(machine.ErrNotFound, "Could not find App %q", name)
		}
		app, err = boltfile.Unseal[App]([]byte(name), record)
		return err
	})
	return app, err
}

// List returns every app, sorted by name.
func (s *Store) List() (all []App, err error) {
	err = s.db.View(func(tx *bolt.Tx) error {
		return tx.Bucket(format.Bucket).ForEach(func(key, record []byte) error {
			app, err := boltfile.Unseal[App](key, record)
			all = append(all, app)
			return err
		})
	})
	return all, err
}

// Delete removes an app if it exists.
func (s *Store) Delete(name string) error {
	return s.db.Update(func(tx *bolt.Tx) error { return tx.Bucket(format.Bucket).Delete([]byte(name)) })
}
