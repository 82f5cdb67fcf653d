// Package controlplane runs a real etcd, API server, controller manager and
// scheduler on loopback.
package controlplane

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"k8s.io/client-go/kubernetes"

	"github.com/vmdrain/kubectl-vmdrain/test/lab/process"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/programs"
)

const (
	loopback    = "127.0.0.1"
	bootTimeout = 2 * time.Minute
)

// Options configure a Plane.
type Options struct {
	// BinDir holds the programs; see programs.Find.
	BinDir string
	// NoControllerManager leaves the controller manager out.
	NoControllerManager bool
}

// A Plane is a running control plane with no nodes. The methods that stop,
// start or pause its programs must not be called concurrently.
type Plane struct {
	options   Options
	dir       string
	authority *authority
	admin     *Identity
	tester    *Identity
	client    kubernetes.Interface
	running   map[string]*process.Process

	etcdURL, etcdPeerURL string
	apiAddress           string
}

// Start boots a control plane. The context bounds only the boot; call Stop to end it.
func Start(ctx context.Context, options Options) (*Plane, error) {
	// A port can be taken between our choosing it and a program binding it.
	for attempt := 1; ; attempt++ {
		dir, err := os.MkdirTemp("", "vmdrain-lab-")
		if err != nil {
			return nil, err
		}
		p := &Plane{options: options, dir: dir, running: map[string]*process.Process{}}
		err = p.boot(ctx)
		if err == nil {
			return p, nil
		}
		err = errors.Join(err, p.Stop())
		if attempt == 3 || !isPortClash(err) {
			return nil, fmt.Errorf("starting the control plane: %w", err)
		}
	}
}

func (p *Plane) boot(ctx context.Context) error {
	addresses, err := freeAddresses(3)
	if err != nil {
		return err
	}
	p.etcdURL = "http://" + addresses[0]
	p.etcdPeerURL = "http://" + addresses[1]
	p.apiAddress = addresses[2]
	if err := p.writeCredentials(); err != nil {
		return err
	}
	if err := p.writeAuditPolicy(); err != nil {
		return err
	}
	p.client, err = kubernetes.NewForConfig(p.admin.Config())
	if err != nil {
		return err
	}
	return p.PowerOn(ctx)
}

// PowerOn starts the programs that do not run, and waits until the API server is ready.
func (p *Plane) PowerOn(ctx context.Context) error {
	if err := p.spawn(programs.Etcd, p.etcdFlags()); err != nil {
		return err
	}
	if err := p.StartAPIServer(ctx); err != nil {
		return err
	}
	if !p.options.NoControllerManager {
		if err := p.spawn(programs.ControllerManager, p.controllerManagerFlags()); err != nil {
			return err
		}
	}
	return p.spawn(programs.Scheduler, p.componentFlags())
}

// PowerOff kills all the programs, and keeps their files for PowerOn.
func (p *Plane) PowerOff() error {
	var errs []error
	for name := range p.running {
		errs = append(errs, p.kill(name))
	}
	return errors.Join(errs...)
}

// Stop kills the programs and removes their files.
func (p *Plane) Stop() error {
	err := p.PowerOff()
	return errors.Join(err, os.RemoveAll(p.dir))
}

// Dir returns the folder with the logs, which are named PROGRAM.log.
func (p *Plane) Dir() string { return p.dir }

// Client returns a client that acts as Admin.
func (p *Plane) Client() kubernetes.Interface { return p.client }

// StopAPIServer kills the API server, dropping every connection to it.
func (p *Plane) StopAPIServer() error { return p.kill(programs.APIServer) }

// StartAPIServer starts the API server unless it is running, always on the
// same port, and waits until it is ready.
func (p *Plane) StartAPIServer(ctx context.Context) error {
	if err := p.spawn(programs.APIServer, p.apiServerFlags()); err != nil {
		return err
	}
	return p.waitUntilReady(ctx)
}

// PauseControllerManager freezes the controller manager: no pod is replaced
// and no PDB's status changes until ResumeControllerManager.
func (p *Plane) PauseControllerManager() error { return p.signalControllerManager(syscall.SIGSTOP) }

// ResumeControllerManager undoes PauseControllerManager.
func (p *Plane) ResumeControllerManager() error { return p.signalControllerManager(syscall.SIGCONT) }

func (p *Plane) signalControllerManager(signal os.Signal) error {
	if manager := p.running[programs.ControllerManager]; manager != nil {
		return manager.Signal(signal)
	}
	return nil
}

func (p *Plane) path(name string) string { return filepath.Join(p.dir, name) }

// spawn starts a program, unless it is running.
func (p *Plane) spawn(name string, flags []string) error {
	if p.running[name] != nil {
		return nil
	}
	log, err := os.OpenFile(p.path(name+".log"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }() // The child has its own descriptor.
	cmd := exec.Command(filepath.Join(p.options.BinDir, name), flags...)
	cmd.Dir = p.dir
	cmd.Stdout = log
	cmd.Stderr = log
	// Less garbage collection buys a good deal of CPU for a little memory.
	cmd.Env = append(os.Environ(), "GOGC=200")
	child, err := process.Start(cmd)
	if err != nil {
		return fmt.Errorf("starting %s: %w", name, err)
	}
	p.running[name] = child
	return nil
}

func (p *Plane) kill(name string) error {
	child := p.running[name]
	if child == nil {
		return nil
	}
	delete(p.running, name)
	return child.Kill()
}

// freeAddresses returns distinct loopback addresses on which nothing listens.
func freeAddresses(count int) ([]string, error) {
	addresses := make([]string, 0, count)
	for range count {
		listener, err := net.Listen("tcp", net.JoinHostPort(loopback, "0"))
		if err != nil {
			return nil, err
		}
		defer func() { _ = listener.Close() }() // Held until all are chosen.
		addresses = append(addresses, listener.Addr().String())
	}
	return addresses, nil
}
