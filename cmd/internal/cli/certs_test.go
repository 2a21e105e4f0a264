package cli

import (
	"path/filepath"
	"testing"
	"time"

	. "rouse/internal/lab/testenv"
)

func TestACertificateIsImportedHoweverItWasSaved(t *testing.T) {
	startNode(t)
	rouse(t, 0, "apps", "create", "shop")
	own := SelfSign(t, time.Hour, "shop.test")
	for _, saved := range AsEditorsSave(own.Cert + own.Key) {
		dir := t.TempDir()
		WriteFiles(t, dir, map[string]string{"both.pem": saved})
		path := filepath.Join(dir, "both.pem")
		Contains(t, rouse(t, 0, "certs", "add", "shop.test", "--app", "shop", "--cert", path, "--key", path), "shop.test")
	}
}
