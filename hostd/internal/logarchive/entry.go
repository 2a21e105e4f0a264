package logarchive

import (
	"encoding/hex"
	"os"
	"strconv"
	"strings"
	"time"
)

const nameVersion = "1"

// Entry is the logs of one machine.
type Entry struct {
	App, Machine string

	appID       string
	destroyedAt time.Time
	bytes       int64
}

func (e Entry) appKey() appKey { return appKey{e.App, e.appID} }

// name returns the name of the entry's directory: 1.APP.MACHINE.UNIXNANO.APPID. The app's id
// may come from another node, so it is written in hex.
func (e Entry) name() string {
	nanos := strconv.FormatInt(e.destroyedAt.UnixNano(), 10)
	return strings.Join([]string{nameVersion, e.App, e.Machine, nanos, hex.EncodeToString([]byte(e.appID))}, ".")
}

func parseName(name string) (Entry, bool) {
	fields := strings.Split(name, ".")
	if len(fields) != 5 || fields[0] != nameVersion {
		return Entry{}, false
	}
	nanos, timeErr := strconv.ParseInt(fields[3], 10, 64)
	appID, idErr := hex.DecodeString(fields[4])
	entry := Entry{App: fields[1], Machine: fields[2], appID: string(appID), destroyedAt: time.Unix(0, nanos)}
	return entry, timeErr == nil && idErr == nil
}

// diskUsage returns the size of a directory and its files, in whole blocks.
func diskUsage(dir string) int64 {
	const block = 4096
	blocks := int64(1)
	files, _ := os.ReadDir(dir) // what cannot be read is still limited by count and age
	for _, file := range files {
		if info, err := file.Info(); err == nil {
			blocks += (info.Size() + block - 1) / block
		}
	}
	return blocks * block
}

func totalBytes(entries []Entry) (total int64) {
	for _, entry := range entries {
		total += entry.bytes
	}
	return total
}
