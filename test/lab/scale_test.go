package lab_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
	"github.com/vmdrain/kubectl-vmdrain/test/lab"
)

// BenchmarkCrowdedNode fills a node with 200 VMs and 250 pods, and migrates the VMs.
func BenchmarkCrowdedNode(b *testing.B) {
	const vms = 200
	ctx, cancel := context.WithTimeout(b.Context(), 10*time.Minute)
	defer cancel()
	must := func(err error) {
		b.Helper()
		if err != nil {
			b.Fatal(err)
		}
	}
	l, err := lab.Start(ctx, lab.Options{})
	must(err)
	defer func() { must(l.Stop()) }()

	crowd := []metav1.Object{fixture.Deployment("web", 250)}
	migrations := []metav1.Object{}
	for i := range vms {
		name := fmt.Sprint("vm", i)
		crowd = append(crowd, fixture.VM(name, ""))
		migrations = append(migrations, fixture.Migration(name, name))
	}
	timed := func(unit string, step func() error) {
		began := time.Now()
		must(step())
		b.ReportMetric(time.Since(began).Seconds(), unit)
	}
	for b.Loop() {
		must(l.Add(ctx, fixture.Nodes("n1", "n2", "n3")))
		timed("s/fill", func() error { return l.AddOn(ctx, "n1", crowd...) })
		timed("s/migrate", func() error {
			must(l.Create(ctx, migrations...))
			return lab.Eventually(ctx, func(context.Context) error {
				return lab.Expect(len(l.Ledger.Moves()) == vms, "%d VMs have moved", len(l.Ledger.Moves()))
			})
		})
		timed("s/reset", func() error { return l.Reset(ctx, lab.Options{}) })
	}
}
