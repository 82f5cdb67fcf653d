package e2e

import (
	"context"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
	"github.com/vmdrain/kubectl-vmdrain/test/lab"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/proxy"
)

func TestNohupSurvivesAHangup(t *testing.T) {
	c := newPair(t, lab.Options{}, busyVM("a"))
	drain := c.program("nohup", c.Kubectl(), "vmdrain", "n1").start()
	c.awaitCopies(1)

	drain.signal(syscall.SIGHUP)
	c.letCopyEnd("a")

	drain.wait().wantExit(exitOK)
}

func TestAStalledReaderHoldsUpNeitherABudgetNorASignal(t *testing.T) {
	c := newPair(t, lab.Options{}, fixture.StatefulSet("solo", 1), fixture.Budget("solo"))
	before := c.budget(metav1.NamespaceDefault, "solo")
	reader, stalled, err := os.Pipe()
	c.must(err)
	t.Cleanup(func() {
		_ = reader.Close()
		_ = stalled.Close()
	})
	c.must(stalled.SetWriteDeadline(time.Now().Add(100 * time.Millisecond)))
	if _, err := stalled.Write(make([]byte, 16<<20)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("filling the pipe: %v", err)
	}

	// Through kubectl, kubectl would itself log, and wait.
	drain := c.program(filepath.Join(c.pluginDir, "kubectl-vmdrain"), "n1", "-v=6")
	drain.cmd.Stderr = stalled
	drain.start()
	c.eventually("the node is drained", func() bool {
		return len(c.node("n1").Labels["remediation.medik8s.io/exclude-from-remediation"]) > 0
	})
	c.wantPutBack(before, 1)

	drain.signal(syscall.SIGTERM)
	drain.wait().wantExit(exitOK).wantOutput("safe to reboot")
}

func TestCredentialsThatExpireAreNamed(t *testing.T) {
	c := newPair(t, lab.Options{}, busyVM("a"))
	view, faults := c.proxied()
	drain := view.command("n1", "-o", "json").start()
	c.awaitCopies(1)

	faults.SetHook(func(context.Context, proxy.Request) proxy.Action { return proxy.Refuse(http.StatusUnauthorized) })

	if cause := drain.wait().wantExit(exitIncomplete).report().Error; !strings.Contains(cause, "log in again") {
		t.Errorf("it blames %q", cause)
	}
}
