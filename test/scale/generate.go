// Package scale generates large saved clusters, and benchmarks planning on them.
package scale

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Size is the shape of a generated cluster.
type Size struct {
	Nodes int
	VMs   int
	Pods  int // other than launchers
	// SetBudgets are Deployments of two more pods in one namespace, each under a PDB with a set-based selector.
	SetBudgets int
	// Singles are Deployments of one more pod in one namespace, each with a Service, and under a PDB that never lets
	// it go.
	Singles int
	// ApartVMs and ApartPods are more VMs and pods in one namespace, in groups of GroupSize whose members a required
	// anti-affinity keeps on different nodes.
	ApartVMs, ApartPods, GroupSize int
	// ZoneVMs are more VMs in one namespace, in pairs that a required anti-affinity keeps in different zones.
	ZoneVMs int
	// FullVMs are more VMs, which take 85% of the memory of every node. The largest on each has LargestVM GiB.
	FullVMs, LargestVM int
	// NodeScale multiplies the room of each node, if it is above 1.
	NodeScale int
}

// Full is the size at which the planner's speed is stated.
func Full() Size { return Size{Nodes: 200, VMs: 5000, Pods: 15000} }

// Tenth is a tenth of Full, for showing how the cost grows.
func Tenth() Size { return Size{Nodes: 20, VMs: 500, Pods: 1500} }

// NodeName returns the name of a generated node, counting from 0.
func NodeName(i int) string { return fmt.Sprintf("worker-%03d", i) }

// Write writes a cluster as one v1 List, with "items" before "kind" as kubectl
// has it. There is no indentation, which would flatter figures that are relative
// to the size of the file. The same seed gives the same bytes.
func Write(w io.Writer, size Size, seed uint64) error {
	g := &generator{size: size, random: rand.New(rand.NewPCG(seed, 0)), out: bufio.NewWriter(w)}
	g.write([]byte(`{"apiVersion":"v1","items":[`))
	g.addNamespaces()
	g.addNodes()
	g.addVMs()
	g.addWorkloads()
	g.addSingles()
	g.addApartGroups()
	g.addZonePairs()
	g.addFullVMs()
	g.write([]byte("\n" + `],"kind":"List","metadata":{"resourceVersion":""}}` + "\n"))
	if g.err != nil {
		return g.err
	}
	return g.out.Flush()
}

type generator struct {
	size   Size
	random *rand.Rand
	out    *bufio.Writer
	items  int
	err    error // the first
}

func (g *generator) write(data []byte) {
	if g.err == nil {
		_, g.err = g.out.Write(data)
	}
}

func (g *generator) add(objects ...metav1.Object) {
	for _, o := range objects {
		data, err := json.Marshal(o)
		if err != nil {
			g.err = err
		}
		g.items++
		if g.items > 1 {
			g.write([]byte(","))
		}
		g.write([]byte("\n"))
		g.write(data)
	}
}

func (g *generator) meta(namespace, name string, labels map[string]string) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace:       namespace,
		Name:            name,
		Labels:          labels,
		UID:             g.uid(),
		ResourceVersion: strconv.Itoa(1_000_000 + g.random.IntN(9_000_000)),
		CreationTimestamp: metav1.NewTime(
			savedAt().Add(-time.Hour - time.Duration(g.random.Int64N(int64(1000*time.Hour))))),
	}
}

func (g *generator) uid() types.UID {
	return types.UID(g.hex(8) + "-" + g.hex(4) + "-" + g.hex(4) + "-" + g.hex(4) + "-" + g.hex(12))
}

func (g *generator) hex(digits int) string {
	text := make([]byte, digits)
	for i := range text {
		text[i] = "0123456789abcdef"[g.random.IntN(16)]
	}
	return string(text)
}

func (g *generator) image(name string) string {
	return "registry.example.com/" + name + "@sha256:" + g.hex(64)
}

func (g *generator) namespaces() int { return max(1, g.size.Nodes/2) }

func (g *generator) namespace() string { return tenant(g.random.IntN(g.namespaces())) }

func (g *generator) addNamespaces() {
	names := []string{systemNamespace}
	for i := range g.namespaces() {
		names = append(names, tenant(i))
	}
	for _, name := range names {
		g.add(&corev1.Namespace{
			TypeMeta:   typeMeta("v1", "Namespace"),
			ObjectMeta: g.meta("", name, map[string]string{corev1.LabelMetadataName: name}),
		})
	}
}

const systemNamespace = "kubevirt"

func tenant(i int) string { return fmt.Sprintf("tenant-%03d", i) }

func savedAt() metav1.Time { return metav1.Date(2026, time.March, 2, 9, 0, 0, 0, time.UTC) }

func typeMeta(apiVersion, kind string) metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: apiVersion, Kind: kind}
}

func ownedBy(typ metav1.TypeMeta, owner metav1.Object) []metav1.OwnerReference {
	return []metav1.OwnerReference{*metav1.NewControllerRef(owner, typ.GroupVersionKind())}
}
