package bundle

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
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
