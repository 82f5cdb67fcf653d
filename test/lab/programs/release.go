package programs

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"strings"

	"golang.org/x/sync/errgroup"
)

const releaseEtcdVersion = "v3.6.4"

// releases says where the Kubernetes and etcd projects publish their builds.
type releases struct {
	kubernetesURL, etcdURL string
	os, arch               string
}

func upstreamReleases() releases {
	return releases{
		kubernetesURL: "https://dl.k8s.io/release/v" + kubernetesVersion,
		etcdURL:       "https://github.com/etcd-io/etcd/releases/download/" + releaseEtcdVersion,
		os:            runtime.GOOS,
		arch:          runtime.GOARCH,
	}
}

func (r releases) install(ctx context.Context, prefix string) error {
	if r.os != "linux" {
		return fmt.Errorf("the Kubernetes project publishes no servers for %s: install micromamba", r.os)
	}
	bin := filepath.Join(prefix, "bin")
	if err := os.MkdirAll(bin, 0o750); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, name := range kubernetesPrograms() {
		url := fmt.Sprintf("%s/bin/%s/%s/%s", r.kubernetesURL, r.os, r.arch, name)
		group.Go(func() error { return download(ctx, url, url+".sha256", filepath.Join(bin, name)) })
	}
	group.Go(func() error {
		name := fmt.Sprintf("etcd-%s-%s-%s.tar.gz", releaseEtcdVersion, r.os, r.arch)
		archive := filepath.Join(prefix, name)
		if err := download(ctx, r.etcdURL+"/"+name, r.etcdURL+"/SHA256SUMS", archive); err != nil {
			return err
		}
		return errors.Join(extract(archive, filepath.Join(bin, Etcd)), os.Remove(archive))
	})
	return group.Wait()
}

// download saves url as dest, provided that it has the checksum that sumsURL lists.
func download(ctx context.Context, url, sumsURL, dest string) error {
	var sums strings.Builder
	err := get(ctx, sumsURL, func(body io.Reader) error {
		_, err := io.Copy(&sums, body)
		return err
	})
	if err != nil {
		return err
	}
	hash := sha256.New()
	if err := get(ctx, url, func(body io.Reader) error { return save(io.TeeReader(body, hash), dest) }); err != nil {
		return err
	}
	got := hex.EncodeToString(hash.Sum(nil))
	want := checksumOf(path.Base(url), sums.String())
	if got != want {
		return errors.Join(fmt.Errorf("%s has checksum %q, but its release lists %q", url, got, want), os.Remove(dest))
	}
	return nil
}

// checksumOf reads either a lone checksum or the output of sha256sum.
func checksumOf(name, sums string) string {
	for line := range strings.Lines(sums) {
		fields := strings.Fields(line)
		namesIt := len(fields) == 2 && strings.TrimPrefix(fields[1], "*") == name
		if len(fields) == 1 || namesIt {
			return fields[0]
		}
	}
	return ""
}

func get(ctx context.Context, url string, read func(io.Reader) error) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("GET %s: %s", url, response.Status)
	}
	return read(response.Body)
}

// extract saves the member of a gzipped tar archive that has dest's base name.
func extract(archive, dest string) error {
	file, err := os.Open(archive)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	unzipped, err := gzip.NewReader(file)
	if err != nil {
		return fmt.Errorf("reading %s: %w", archive, err)
	}
	members := tar.NewReader(unzipped)
	for {
		header, err := members.Next()
		if err != nil {
			return fmt.Errorf("looking for %s in %s: %w", filepath.Base(dest), archive, err)
		}
		if header.Typeflag == tar.TypeReg && path.Base(header.Name) == filepath.Base(dest) {
			return save(members, dest)
		}
	}
}

func save(content io.Reader, dest string) error {
	file, err := os.OpenFile(dest, os.O_CREATE|os.O_WRONLY|os.O_TRUNC, 0o700)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Close())
}
