package lab_test

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
	"github.com/vmdrain/kubectl-vmdrain/test/lab"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/virt"
)

// TestLab runs every scenario on one control plane, which tests Reset as well.
func TestLab(t *testing.T) {
	if testing.Short() {
		t.Skip("starts a control plane")
	}
	l, err := lab.Start(t.Context(), lab.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := l.Stop(); err != nil {
			t.Error(err)
		}
	})
	for _, test := range []struct {
		name    string
		profile virt.Profile
		run     func(*scenario)
	}{
		{"eviction", virt.Current, testEviction},
		{"eviction", virt.Legacy, testEviction},
		{"steering", virt.Current, testSteering},
		{"steering", virt.Legacy, testSteering},
		{"slots", virt.Current, testSlots},
		{"failures", virt.Current, testFailedMigrations},
		{"cancel", virt.Current, testCancel},
		{"run strategies", virt.Current, testRunStrategies},
		{"subresources", virt.Current, testSubresources},
		{"components", virt.Current, testComponents},
		{"hotplug", virt.Current, testHotplugAndVolumes},
		{"pods", virt.Current, testPods},
		{"reboot", virt.Current, testReboot},
		{"proxy", virt.Current, testProxy},
		{"API server restart", virt.Current, testAPIServerRestart},
	} {
		t.Run(test.name+"/"+string(test.profile), func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			s := &scenario{T: t, lab: l, profile: test.profile}
			began := time.Now()
			s.must(l.Reset(ctx, lab.Options{Profile: test.profile}))
			t.Logf("reset in %v", time.Since(began))
			defer s.showLogOnFailure()
			s.must(l.Add(ctx, fixture.Nodes("n1", "n2")))
			test.run(s)
		})
	}
}

// A scenario has a lab with the empty nodes n1 and n2.
type scenario struct {
	*testing.T
	lab     *lab.Lab
	profile virt.Profile
}

func (s *scenario) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *scenario) fill(objects ...metav1.Object) {
	s.Helper()
	s.must(s.lab.AddOn(s.Context(), "n1", objects...))
}

func (s *scenario) create(objects ...metav1.Object) {
	s.Helper()
	s.must(s.lab.Create(s.Context(), fixture.All(objects...)))
}

func (s *scenario) tryKubectl(line string) (string, error) {
	cmd := exec.CommandContext(s.Context(), s.lab.Kubectl(), strings.Fields(line)...)
	cmd.Env = s.lab.Environment(s.lab.Tester().Kubeconfig, s.lab.BinDir)
	output, err := cmd.CombinedOutput()
	return string(output), err
}

func (s *scenario) kubectl(line string) string {
	s.Helper()
	output, err := s.tryKubectl(line)
	if err != nil {
		s.Fatalf("kubectl %s: %v\n%s", line, err, output)
	}
	return output
}

// await waits until kubectl prints the wanted words.
func (s *scenario) await(line, want string) {
	s.Helper()
	ctx, cancel := context.WithTimeout(s.Context(), 30*time.Second)
	defer cancel()
	s.must(lab.Eventually(ctx, func(context.Context) error {
		output, _ := s.tryKubectl(line) // An error shows in the output.
		return lab.Expect(strings.Join(strings.Fields(output), " ") == want, "kubectl %s: got %q, want %q",
			line, output, want)
	}))
}

func (s *scenario) wantError(err error, fragment string) {
	s.Helper()
	if err == nil || !strings.Contains(err.Error(), fragment) {
		s.Errorf("got error %v, want one with %q", err, fragment)
	}
}

func (s *scenario) wantNames(what string, got []string, want ...string) {
	s.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		s.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func (s *scenario) showLogOnFailure() {
	if log, err := os.ReadFile(filepath.Join(s.lab.Dir(), lab.StandInLog)); s.Failed() && err == nil {
		s.Logf("the stand-ins logged:\n%s", log)
	}
}
