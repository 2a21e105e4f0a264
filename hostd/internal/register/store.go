package register

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"rouse/internal/base/durable"
	"rouse/internal/model/machine"
)

const (
	fileVersion = 1
	fileSuffix  = ".vote"
)

// Record is one voter's file. It is not in the journal, since a vote from a backup could be cast twice.
type Record struct {
	Version int    `json:"version"`
	App     string `json:"app"`
	// Series names the volume, as machine.Volume.SeriesID does.
	Series     string    `json:"series"`
	EnrolledAt time.Time `json:"enrolled_at"`
	Vote
}

// Store has the votes of a node's copies and witnesses. It is safe for concurrent use.
type Store struct {
	dir string

	mu     sync.Mutex // guards voters, and each voter's record
	voters map[string]*voter
}

type voter struct {
	// writing orders the changes to the voter's file.
	writing sync.Mutex
	record  Record
}

// Open reads the votes in a directory, which need not exist. A voter whose file cannot be read
// has no vote, and damaged is told why.
func Open(dir string, damaged func(error)) (*Store, error) {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if err == nil { // an earlier node may have been killed before it had synced a vote's new name
		if err := durable.SyncDir(dir); err != nil {
			return nil, err
		}
	}
	s := &Store{dir: dir, voters: map[string]*voter{}}
	for _, entry := range entries {
		id, isVote := strings.CutSuffix(entry.Name(), fileSuffix)
		if !isVote {
			continue
		}
		if record, err := readRecord(s.path(id)); err != nil {
			damaged(fmt.Errorf("read %s: %w", s.path(id), err))
		} else {
			s.voters[id] = &voter{record: record}
		}
	}
	return s, nil
}

func readRecord(path string) (record Record, err error) {
	data, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(data, &record)
	}
	if err == nil && record.Version != fileVersion {
		err = fmt.Errorf("it has version %d, and this release reads %d", record.Version, fileVersion)
	}
	return record, err
}

func (s *Store) path(id string) string { return filepath.Join(s.dir, id+fileSuffix) }

func (s *Store) write(id string, record Record) error {
	data, _ := json.Marshal(record) // this type always encodes
	if err := durable.WriteFile(s.path(id), data); err != nil {
		return fmt.Errorf("record a vote: %w", err)
	}
	return nil
}

// Enrol makes a voter. No roles that are yet to be replaced may name id.
func (s *Store) Enrol(id, app, series string, known machine.Roles) error {
	record := Record{Version: fileVersion, App: app, Series: series, EnrolledAt: time.Now().UTC(), Vote: Vote{Known: known}}
	if err := durable.Mkdir(s.dir); err != nil {
		return err
	}
	if err := s.write(id, record); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.voters[id] = &voter{record: record}
	return nil
}

// Get returns a voter's record, and whether the node has that voter.
func (s *Store) Get(id string) (Record, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if v := s.voters[id]; v != nil {
		return v.record, true
	}
	return Record{}, false
}

// All returns every record, by its voter's id.
func (s *Store) All() map[string]Record {
	s.mu.Lock()
	defer s.mu.Unlock()
	records := map[string]Record{}
	for id, v := range s.voters {
		records[id] = v.record
	}
	return records
}

// lock returns a voter that exists, with its writing locked.
func (s *Store) lock(id string) (*voter, error) {
	s.mu.Lock()
	v := s.voters[id]
	s.mu.Unlock()
	if v != nil {
		v.writing.Lock()
		if _, stillThere := s.Get(id); stillThere {
			return v, nil
		}
		v.writing.Unlock()
	}
	return nil, machine.Errorf(machine.ErrNotFound, "the node has no vote for %s", id)
}

// Answer returns a voter's answer to a request, once that is on disk. It fails with
// machine.ErrNotFound for a voter that the node does not have.
func (s *Store) Answer(id string, request Request) (Vote, error) {
	v, err := s.lock(id)
	if err != nil {
		return Vote{}, err
	}
	defer v.writing.Unlock()
	record := v.record
	record.Vote = record.After(request)
	if record.Vote == v.record.Vote {
		return record.Vote, nil
	}
	if err := s.write(id, record); err != nil {
		return Vote{}, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	v.record = record
	return record.Vote, nil
}

// Remove ends a voter, if the node has it. That is always safe: to the others it is as if its node were down.
func (s *Store) Remove(id string) error {
	v, err := s.lock(id)
	if err != nil {
		return nil //nolint:nilerr // there is nothing to remove
	}
	defer v.writing.Unlock()
	if err := os.Remove(s.path(id)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.voters, id)
	return nil
}
