package fit

import corev1 "k8s.io/api/core/v1"

// topology divides the nodes into domains, such as zones, by the value of one label.
type topology struct {
	key     string
	domain  []int // by node; noDomain if the node lacks the label
	domains int   // how many there are
}

const (
	noDomain = -1
	// eachNode is the key of the topology in which every node is alone.
	eachNode = ""
)

// topology returns the topology of a label key. The same key always gives the same pointer.
func (m *Model) topology(key string) *topology {
	return m.topologies.get(key, func() *topology { return newTopology(m.nodes, key) })
}

// newTopology numbers the values of a label in the order in which the nodes have them.
func newTopology(nodes []*corev1.Node, key string) *topology {
	t := &topology{key: key, domain: make([]int, len(nodes))}
	domainByValue := map[string]int{}
	for n, node := range nodes {
		value, labelled := node.Labels[key]
		if key == eachNode {
			value = node.Name
		} else if !labelled {
			t.domain[n] = noDomain
			continue
		}
		if _, seen := domainByValue[value]; !seen {
			domainByValue[value] = len(domainByValue)
		}
		t.domain[n] = domainByValue[value]
	}
	t.domains = len(domainByValue)
	return t
}

// domainNoun returns the word for one domain in a message, such as "zone".
func (t *topology) domainNoun() string {
	switch t.key {
	case eachNode, corev1.LabelHostname:
		return "node"
	case corev1.LabelTopologyZone:
		return "zone"
	case corev1.LabelTopologyRegion:
		return "region"
	}
	return safeNameOr(t.key, "topology") + " domain"
}
