package fit_test

import (
	"bytes"
	"testing"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/fit"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/launcher"
	"github.com/vmdrain/kubectl-vmdrain/internal/source/files"
	"github.com/vmdrain/kubectl-vmdrain/test/scale"
)

// BenchmarkForecast runs on 200 nodes with 5,000 VMs and 15,000 other pods.
func BenchmarkForecast(b *testing.B) {
	var saved bytes.Buffer
	if err := scale.Write(&saved, scale.Full(), 1); err != nil {
		b.Fatal(err)
	}
	s, err := files.Load(b.Context(), []string{"-"}, &saved)
	if err != nil {
		b.Fatal(err)
	}

	b.Run("every node", func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			m := fit.NewModel(s)
			for _, node := range s.Nodes {
				forecastDrain(s, m, node.Name)
			}
		}
	})
	b.Run("eight nodes together", func(b *testing.B) {
		b.ReportAllocs()
		var nodes []string
		for i := range 8 {
			nodes = append(nodes, scale.NodeName(10+i))
		}
		for b.Loop() {
			forecastDrain(s, fit.NewModel(s), nodes...)
		}
	})
}

func forecastDrain(s *cluster.Snapshot, m *fit.Model, nodes ...string) {
	f := m.Forecast(fit.Scenario{Draining: nodes})
	var requests []fit.Request
	for _, node := range nodes {
		for _, vmi := range s.VMIsOn(node) {
			requests = append(requests, fit.Request{
				Prediction: launcher.MigrationTarget(s, vmi),
				SourcePod:  s.Launcher(vmi),
			})
		}
	}
	f.Place(requests)
	for _, node := range nodes {
		for _, pod := range s.PodsOn(node) {
			if !cluster.IsLauncher(pod) && !cluster.ControlledBy(pod, cluster.KindDaemonSet) {
				f.Remove(pod)
				next := fit.PredictReplacement(s, pod)
				f.Assume(next.Pod, f.Try(fit.Request{Prediction: next}).Node)
			}
		}
	}
}
