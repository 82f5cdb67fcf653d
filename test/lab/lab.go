// Package lab runs a cluster on loopback for tests, demos and benchmarks: a
// real Kubernetes control plane, with stand-ins for the kubelet and KubeVirt.
package lab

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/textlogger"
	virtv1 "kubevirt.io/api/core/v1"
	virtclient "kubevirt.io/client-go/kubevirt/typed/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/test/lab/controlplane"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/internal/control"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/kubelet"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/ledger"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/programs"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/virt"
)

// StandInLog is the file, in the plane's folder, to which the stand-ins log errors.
const StandInLog = "stand-ins.log"

// Options describe a cluster. The zero value has a current KubeVirt with its defaults.
type Options struct {
	// NoKubeVirt leaves out KubeVirt, its CRDs included. Reset cannot change it.
	NoKubeVirt bool
	// Profile is the generation of KubeVirt.
	Profile virt.Profile
	// Configuration goes into the KubeVirt object.
	Configuration virtv1.KubeVirtConfiguration
}

// A Lab is a running cluster. Its clients act as the administrator, whose
// requests are not audited.
type Lab struct {
	*controlplane.Plane
	// BinDir holds kubectl and the control plane's programs.
	BinDir  string
	Kube    kubernetes.Interface
	Virt    virtclient.KubevirtV1Interface
	Dynamic dynamic.Interface
	// Ledger has what happened to the guests since the last Reset.
	Ledger *ledger.Ledger

	options  Options
	empty    controlplane.Checkpoint
	log      *os.File
	placer   *placer
	podLogs  *kubelet.Logs
	virtAPI  *virt.API
	standIns *control.Manager
}

// Start boots a cluster with no nodes. The context bounds only the boot; call Stop to end it.
func Start(ctx context.Context, options Options) (*Lab, error) {
	bin, err := programs.Find(ctx, os.Stderr)
	if err != nil {
		return nil, err
	}
	plane, err := controlplane.Start(ctx, controlplane.Options{BinDir: bin})
	if err != nil {
		return nil, err
	}
	l := &Lab{Plane: plane, BinDir: bin, Kube: plane.Client(), Ledger: &ledger.Ledger{}, standIns: &control.Manager{}}
	if err := l.install(ctx, options); err != nil {
		return nil, errors.Join(fmt.Errorf("starting the lab: %w", err), l.Stop())
	}
	return l, nil
}

// install adds to a new control plane what lasts through every Reset, and starts the stand-ins.
func (l *Lab) install(ctx context.Context, options Options) error {
	var err error
	l.log, err = os.OpenFile(filepath.Join(l.Dir(), StandInLog), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	l.Virt, err = virtclient.NewForConfig(l.Admin().Config())
	if err != nil {
		return err
	}
	l.Dynamic, err = dynamic.NewForConfig(l.Admin().Config())
	if err != nil {
		return err
	}
	if !options.NoKubeVirt {
		l.virtAPI, err = virt.Install(ctx, l.Plane)
		if err != nil {
			return err
		}
	}
	l.podLogs, err = kubelet.ServeLogs(l.Plane)
	if err != nil {
		return err
	}
	l.placer, err = startPlacer(ctx, l.Plane)
	if err != nil {
		return err
	}
	if err := l.placer.waitUntilCalled(ctx, l.Kube); err != nil {
		return err
	}
	l.empty, err = l.Checkpoint(ctx)
	if err != nil {
		return err
	}
	return l.startStandIns(ctx, options)
}

// HasKubeVirt reports whether the lab was started with KubeVirt.
func (l *Lab) HasKubeVirt() bool { return l.virtAPI != nil }

// Reset makes the cluster as Start would with these options, in a fraction of
// the time. It does not undo edits to the objects that Start made.
func (l *Lab) Reset(ctx context.Context, options Options) error {
	if options.NoKubeVirt == l.HasKubeVirt() {
		return errors.New("a reset can neither add nor remove KubeVirt")
	}
	l.standIns.Stop()
	if err := l.ResumeControllerManager(); err != nil {
		return err
	}
	if err := l.PowerOn(ctx); err != nil {
		return err
	}
	if err := l.log.Truncate(0); err != nil {
		return err
	}
	if err := l.Prune(ctx, l.empty); err != nil {
		return fmt.Errorf("emptying the cluster: %w", err)
	}
	l.Ledger.Clear()
	l.podLogs.Clear()
	return l.startStandIns(ctx, options)
}

// StartAPIServer is the plane's method, but also waits for KubeVirt's API.
func (l *Lab) StartAPIServer(ctx context.Context) error {
	if err := l.Plane.StartAPIServer(ctx); err != nil {
		return err
	}
	if !l.HasKubeVirt() {
		return nil
	}
	return virt.WaitUntilServed(ctx, l.Plane)
}

// RestartAPIServer is StopAPIServer followed by StartAPIServer.
func (l *Lab) RestartAPIServer(ctx context.Context) error {
	if err := l.StopAPIServer(); err != nil {
		return err
	}
	return l.StartAPIServer(ctx)
}

// PowerOff stops the whole control plane, the kubelets and KubeVirt. The objects stay as they were.
func (l *Lab) PowerOff() error {
	l.standIns.Stop()
	if l.HasKubeVirt() {
		l.virtAPI.Serve(nil)
	}
	return l.Plane.PowerOff()
}

// PowerOn starts the control plane alone. After PowerOff, KubeVirt's webhooks do not answer until StartNodes.
func (l *Lab) PowerOn(ctx context.Context) error {
	if err := l.Plane.PowerOn(ctx); err != nil {
		return err
	}
	return l.StartAPIServer(ctx)
}

// StartNodes starts the kubelets and KubeVirt again, after PowerOff and PowerOn.
func (l *Lab) StartNodes(ctx context.Context) error { return l.startStandIns(ctx, l.options) }

// Stop ends the cluster and removes its files.
func (l *Lab) Stop() error {
	l.standIns.Stop()
	err := l.Plane.Stop()
	if l.virtAPI != nil {
		l.virtAPI.Close()
	}
	if l.placer != nil {
		l.placer.server.Close()
	}
	if l.podLogs != nil {
		l.podLogs.Close()
	}
	if l.log != nil {
		err = errors.Join(err, l.log.Close())
	}
	return err
}

// Kubectl returns the path of kubectl.
func (l *Lab) Kubectl() string { return filepath.Join(l.BinDir, programs.Kubectl) }

// Environment returns the environment for a kubectl that is to use a kubeconfig,
// find plugins in pluginDir, and keep away from the user's own settings and cache.
func (l *Lab) Environment(kubeconfig, pluginDir string) []string {
	return append(os.Environ(),
		"KUBECONFIG="+kubeconfig,
		"KUBECACHEDIR="+filepath.Join(l.Dir(), "kubectl-cache"),
		"KUBERC=off",
		"PATH="+strings.Join([]string{pluginDir, l.BinDir, os.Getenv("PATH")}, string(os.PathListSeparator)),
	)
}

func (l *Lab) startStandIns(ctx context.Context, options Options) error {
	l.options = options
	l.standIns = &control.Manager{}
	core := l.Kube.CoreV1().RESTClient()
	nodes := control.NewCache(l.standIns, core, "nodes", &corev1.Node{})
	pods := control.NewCache(l.standIns, core, "pods", &corev1.Pod{})
	kubelet.Register(l.standIns, l.Kube, nodes, pods)
	if l.HasKubeVirt() {
		profile := cmp.Or(options.Profile, virt.Current)
		err := virt.Configure(ctx, l.Virt, profile, options.Configuration)
		if control.IgnoreAlreadyExists(err) != nil {
			return err
		}
		l.virtAPI.Serve(virt.Register(l.standIns, virt.Config{
			Profile: profile, Kube: l.Kube, Virt: l.Virt, Nodes: nodes, Pods: pods, Ledger: l.Ledger, Logs: l.podLogs,
		}))
	}
	logger := textlogger.NewLogger(textlogger.NewConfig(textlogger.Output(l.log)))
	return l.standIns.Start(klog.NewContext(ctx, logger))
}
