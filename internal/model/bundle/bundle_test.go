package bundle

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"rouse/internal/lab/testenv"
)

func TestADirectoryArrivesAsItLeft(t *testing.T) {
	from := t.TempDir()
	to := t.TempDir()
	long := strings.Repeat("é", 100)
	testenv.WriteFiles(t, from, map[string]string{
		"run": "script", "sub/" + long: "text", ".git/config": "", "tmp/a": "", "a.log": "", "keep.log": "",
		IgnoreFile: "tmp\r\n*.log\r\n!keep.log\r\n",
	})
	testenv.Check(t, errors.Join(os.Symlink("run", filepath.Join(from, "link")), os.Mkdir(filepath.Join(from, "empty"), 0o755),
		syscall.Mkfifo(filepath.Join(from, "pipe"), 0o600)))
	var packed bytes.Buffer
	files, err := Pack(&packed, from)
	testenv.Check(t, err)
	testenv.Equal(t, "files", files, 5)
	corrupt := bytes.Clone(packed.Bytes())
	corrupt[len(corrupt)-6]++
	testenv.ErrorContains(t, Check(t.Context(), bytes.NewReader(corrupt)), "checksum")
	testenv.Check(t, Unpack(t.Context(), &packed, to))

	var names []string
	testenv.Check(t, fs.WalkDir(os.DirFS(to), ".", func(name string, _ fs.DirEntry, err error) error {
		names = append(names, name)
		return err
	}))
	testenv.Equal(t, "names", strings.Join(names, " "), ". .rouseignore empty keep.log link run sub sub/"+long)
	content, err := os.ReadFile(filepath.Join(to, "link"))
	testenv.Check(t, err)
	testenv.Equal(t, "content through the link", string(content), "script")
	info, err := os.Stat(filepath.Join(to, "run"))
	testenv.Check(t, err)
	testenv.Equal(t, "executable", info.Mode()&0o100 != 0, true)
}

func TestNothingIsWrittenOutside(t *testing.T) {
	parent := t.TempDir()
	link := func(kind byte, target string) tar.Header {
		return tar.Header{Name: "out", Typeflag: kind, Linkname: target}
	}
	testenv.WriteFiles(t, parent, map[string]string{"victim": "intact"})
	for name, headers := range map[string][]tar.Header{
		"a relative name":    {{Name: "../victim"}},
		"an absolute name":   {{Name: filepath.Join(parent, "victim")}},
		"a linked directory": {link(tar.TypeSymlink, ".."), {Name: "out/victim"}},
		"a linked file":      {link(tar.TypeSymlink, filepath.Join(parent, "victim")), {Name: "out"}},
		"a hard link":        {link(tar.TypeLink, "../victim"), {Name: "out"}},
		"a device":           {{Name: "null", Typeflag: tar.TypeChar}},
	} {
		var packed bytes.Buffer
		zipped := gzip.NewWriter(&packed)
		archive := tar.NewWriter(zipped)
		for _, header := range headers {
			testenv.Check(t, archive.WriteHeader(&header))
		}
		testenv.Check(t, errors.Join(archive.Close(), zipped.Close()))
		dir := filepath.Join(parent, name)
		testenv.Check(t, os.Mkdir(dir, 0o755))
		if Unpack(t.Context(), &packed, dir) == nil {
			t.Errorf("%s was accepted", name)
		}
		victim, _ := os.ReadFile(filepath.Join(parent, "victim"))
		testenv.Equal(t, "the file outside, after "+name, string(victim), "intact")
	}
}

func TestTheIgnoreFileIsReadAsEditorsSaveIt(t *testing.T) {
	forms := testenv.AsEditorsSave(".env\nclé\n")
	forms["a comment in Latin-1"] = "# M\xfcller\n.env\ncl*\n"
	for form, saved := range forms {
		dir := t.TempDir()
		testenv.WriteFiles(t, dir, map[string]string{IgnoreFile: saved, ".env": "", "clé": ""})
		files, err := Pack(io.Discard, dir)
		testenv.Check(t, err)
		testenv.Equal(t, "files with "+form, files, 1)
	}
	dir := t.TempDir()
	testenv.WriteFiles(t, dir, map[string]string{IgnoreFile: ".env\ncl\xe9\n", "clé": ""})
	_, err := Pack(io.Discard, dir)
	testenv.ErrorContains(t, err, IgnoreFile+":2:", "not UTF-8")
}

func TestADirectoryThatIsTooLargeIsRefusedBeforeItIsPacked(t *testing.T) {
	dir := t.TempDir()
	testenv.WriteFiles(t, dir, map[string]string{"run": "script", "data/a": "", "data/b": ""})
	testenv.Check(t, os.Truncate(filepath.Join(dir, "data/a"), 5<<30))
	testenv.Check(t, os.Truncate(filepath.Join(dir, "data/b"), 4<<30))
	var packed bytes.Buffer
	_, err := Pack(&packed, dir)
	testenv.ErrorContains(t, err, "the most is 8 GiB", "data has 9.0 GiB", IgnoreFile)
	testenv.Equal(t, "bytes written", packed.Len(), 0)

	testenv.WriteFiles(t, dir, map[string]string{IgnoreFile: "data"})
	_, err = Pack(&packed, dir)
	testenv.Check(t, err)
}

func TestPackingShowsItsProgressAndStopsEarly(t *testing.T) {
	dir := t.TempDir()
	noise := make([]byte, 1<<20)
	_, _ = rand.Read(noise)
	testenv.WriteFiles(t, dir, map[string]string{"noise": string(noise)})
	contents, err := List(dir)
	testenv.Check(t, err)
	var done int64
	note := func(bytes int64) { done = bytes }

	testenv.Check(t, contents.Pack(t.Context(), io.Discard, note))
	testenv.Equal(t, "the progress at the end", done, 1<<20)

	testenv.ErrorContains(t, contents.packWithin(t.Context(), io.Discard, 1000, note), "it packs to more than", "noise has")
	testenv.Equal(t, "it stopped at the limit", done < 1<<19, true)

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	testenv.ErrorContains(t, contents.Pack(ctx, io.Discard, note), "canceled")
}
