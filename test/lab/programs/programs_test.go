package programs

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"
)

// serveReleases serves both projects' releases. A file whose path ends in corrupt fails its checksum.
func serveReleases(t *testing.T, corrupt string) releases {
	t.Helper()
	const program = "#!/bin/sh\n"
	var archive bytes.Buffer
	zipped := gzip.NewWriter(&archive)
	members := tar.NewWriter(zipped)
	headerErr := members.WriteHeader(&tar.Header{Name: "etcd-release/etcd", Size: int64(len(program))})
	_, writeErr := io.WriteString(members, program)
	if err := errors.Join(headerErr, writeErr, members.Close(), zipped.Close()); err != nil {
		t.Fatal(err)
	}

	name := "etcd-" + releaseEtcdVersion + "-linux-amd64.tar.gz"
	files := map[string]string{
		"/" + name:    archive.String(),
		"/SHA256SUMS": fmt.Sprintf("0000  other.zip\n%x  %s\n", sha256.Sum256(archive.Bytes()), name),
	}
	for _, name := range kubernetesPrograms() {
		files["/bin/linux/amd64/"+name] = program
		files["/bin/linux/amd64/"+name+".sha256"] = fmt.Sprintf("%x", sha256.Sum256([]byte(program)))
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		content := files[r.URL.Path]
		if corrupt != "" && strings.HasSuffix(r.URL.Path, corrupt) {
			content += "!"
		}
		_, _ = io.WriteString(w, content)
	}))
	t.Cleanup(server.Close)
	return releases{kubernetesURL: server.URL, etcdURL: server.URL, os: "linux", arch: "amd64"}
}

func TestConcurrentCallersInstallOnce(t *testing.T) {
	source := serveReleases(t, "")
	prefix := filepath.Join(t.TempDir(), "programs")
	var installs atomic.Int32
	var callers errgroup.Group
	for range 4 {
		callers.Go(func() error {
			_, err := ensure(t.Context(), prefix, func(ctx context.Context, prefix string) error {
				installs.Add(1)
				return source.install(ctx, prefix)
			})
			return err
		})
	}
	if err := callers.Wait(); err != nil || installs.Load() != 1 {
		t.Errorf("got %d installations and error %v, want one and none", installs.Load(), err)
	}
}

func TestCorruptDownloadIsRefused(t *testing.T) {
	for _, corrupt := range []string{Kubectl, ".tar.gz"} {
		prefix := filepath.Join(t.TempDir(), "programs")
		if _, err := ensure(t.Context(), prefix, serveReleases(t, corrupt).install); err == nil ||
			!strings.Contains(err.Error(), "checksum") {
			t.Errorf("with a corrupt %s: got %v, want a checksum error", corrupt, err)
		}
		if _, err := ensure(t.Context(), prefix, serveReleases(t, "").install); err != nil {
			t.Errorf("after a corrupt %s: %v", corrupt, err)
		}
	}
}

func TestIncompleteFolderIsNamed(t *testing.T) {
	t.Setenv(EnvDir, t.TempDir())
	if _, err := Find(t.Context(), io.Discard); err == nil || !strings.Contains(err.Error(), EnvDir) {
		t.Errorf("got %v, want an error that names %s", err, EnvDir)
	}
}
