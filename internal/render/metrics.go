package render

import (
	"bytes"
	"maps"
	"slices"
	"strings"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// CheckMetrics returns the report of a check as gauges, in Prometheus' text format.
func CheckMetrics(r *report.Report) ([]byte, error) {
	drainable := newGauge("vmdrain_node_drainable", "Whether the node could be drained on its own.")
	blockers := newGauge("vmdrain_node_blockers", "The number of things that block the node's drain, by reason.")
	shutdowns := newGauge("vmdrain_node_shutdowns", "The number of VMs that the node's drain would restart or stop.")
	estimate := newGauge("vmdrain_node_drain_estimate_seconds", "How long the drain of a drainable node should take.")
	failover := newGauge("vmdrain_node_failover_holds", "Whether the failover margin would hold with the node out.")
	for _, n := range r.Nodes {
		node := labelPair("node", n.Name)
		drainable.set(oneIf(n.Result == report.Drainable), node)
		for _, same := range groupBy(n.AllBlockers(), func(f report.Finding) report.Reason { return f.Reason }) {
			blockers.set(float64(len(same)), node, labelPair("reason", string(same[0].Reason)))
		}
		shutdowns.set(float64(len(filter(n.VMs, shutsDown))), node)
		if n.Result == report.Drainable { // That of a blocked node leaves out what blocks it.
			estimate.set(n.Estimate.Seconds, node)
		}
		if n.Failover != nil {
			failover.set(oneIf(n.Failover.Holds), node)
		}
	}
	return exposition(drainable, blockers, shutdowns, estimate, failover)
}

// StatusMetrics returns a status as gauges, in Prometheus' text format.
func StatusMetrics(status *report.Status) ([]byte, error) {
	out := newGauge("vmdrain_node_out", "1 for each node that is not simply in service, with its state.")
	since := newGauge("vmdrain_node_out_since_timestamp_seconds", "When the node was taken out, if the cluster tells.")
	vmsOff := newGauge("vmdrain_vms_off", "The number of VMs that a maintenance has shut down, and that do not run.")
	pdbsOpen := newGauge("vmdrain_pdbs_open", "The number of PodDisruptionBudgets that are relaxed and not put back.")
	// Two nodes may list the same object.
	off := sets.New[report.Object]()
	open := sets.New[report.Object]()
	for _, n := range status.Nodes {
		node := labelPair("node", n.Name)
		out.set(1, node, labelPair("state", string(n.State)))
		if n.Since != nil {
			since.set(float64(n.Since.Unix()), node)
		}
		off.Insert(transform(n.Off, objectOf)...)
		open.Insert(transform(n.OpenBudgets, objectOf)...)
	}
	vmsOff.set(float64(off.Len()))
	pdbsOpen.set(float64(open.Len()))
	return exposition(out, since, vmsOff, pdbsOpen)
}

func objectOf(f report.Finding) report.Object { return f.Object }

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

// gauge is a metric with its series.
type gauge struct {
	name, help string
	// series is keyed by the labels' values, since a collector drops a series that stands twice.
	series map[string]*dto.Metric
}

func newGauge(name, help string) gauge {
	return gauge{name: name, help: help, series: map[string]*dto.Metric{}}
}

func (g gauge) set(value float64, labels ...*dto.LabelPair) {
	key := strings.Join(transform(labels, (*dto.LabelPair).GetValue), "\n") // No value has a line break.
	g.series[key] = &dto.Metric{Label: labels, Gauge: &dto.Gauge{Value: &value}}
}

// labelPair cleans the value, since the format has no escape for a control character other than LF.
func labelPair(name, value string) *dto.LabelPair {
	return &dto.LabelPair{Name: &name, Value: new(text.Clean(value))}
}

// exposition prints the gauges that have any series, each sorted by its labels.
func exposition(gauges ...gauge) ([]byte, error) {
	var out bytes.Buffer
	for _, g := range gauges {
		if len(g.series) == 0 {
			continue
		}
		family := &dto.MetricFamily{Name: &g.name, Help: &g.help, Type: dto.MetricType_GAUGE.Enum()}
		for _, key := range slices.Sorted(maps.Keys(g.series)) {
			family.Metric = append(family.Metric, g.series[key])
		}
		if _, err := expfmt.MetricFamilyToText(&out, family); err != nil {
			return nil, err
		}
	}
	return out.Bytes(), nil
}
