package undo

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"
)

// These are the records that the first release wrote. Clusters may hold them for
// any length of time, so every release must read them. Never edit them.
const (
	nodeV1 = `{"version":1,"node":"n1","user":"ada","time":"2026-01-02T03:04:05Z","reason":"new DIMMs",` +
		`"cordon":{"original":false,"ours":true},"label":{"original":null,"ours":"true"},` +
		`"taints":[{"key":"repair","effect":"NoExecute","original":null,"ours":"yes"}],` +
		`"vms":[{"namespace":"win","name":"dc01"},{"namespace":"win","name":"dc02","handover":true}]}`
	thresholdV1 = `{"version":1,"node":"n1","pod":"web-0",` +
		`"threshold":{"original":{"minAvailable":null,"maxUnavailable":"0%"},"ours":{"minAvailable":0,` +
		`"maxUnavailable":null}}}`
	policyV1 = `{"version":1,"node":"n1","pod":"web-0","unhealthyPodEvictionPolicy":{"original":null,` +
		`"ours":"AlwaysAllow"}}`
	restartV1 = `{"version":1,"node":"n1","intent":"restart","vmi":"uid"}`
	startV1   = `{"version":1,"node":"n1","intent":"start","vmi":"uid"}`
	stopV1    = `{"version":1,"node":"n1","intent":"stop","vmi":"uid",` +
		`"strategy":{"original":{"runStrategy":"Manual","running":null},"ours":{"runStrategy":"Halted",` +
		`"running":null}}}`
	stopRunningV1 = `{"version":1,"node":"n1","intent":"stop","vmi":"uid",` +
		`"strategy":{"original":{"runStrategy":null,"running":true},"ours":{"runStrategy":null,"running":false}}}`
	rollV1 = `{"version":1,"node":"n1","id":"may","stage":"return","time":"2026-01-02T03:04:05Z",` +
		`"boot":{"id":"b1","readySince":"2026-01-01T00:00:00Z","heartbeat":"2026-01-02T03:04:00Z"},` +
		`"daemonSets":["kubevirt/virt-handler"],"unhealthyBudgets":["default/web"]}`
)

func recorded(text string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: "x", Annotations: map[string]string{Annotation: text}}
}

func mustRead[T record](t *testing.T, text string) *T {
	t.Helper()
	r, unreadable := read[T](new(recorded(text)), Annotation)
	if unreadable != nil {
		t.Fatalf("reading %s: %v", text, unreadable)
	}
	return r
}

func wantLossless[T record](t *testing.T, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if got := encode(mustRead[T](t, text)); got != text {
			t.Errorf("%s\nis understood as\n%s", text, got)
		}
	}
}

func TestVersion1RecordsAreReadInFull(t *testing.T) {
	wantLossless[Node](t, nodeV1)
	wantLossless[Budget](t, thresholdV1, policyV1)
	wantLossless[VM](t, restartV1, startV1, stopV1, stopRunningV1)
	wantLossless[Roll](t, rollV1)
}

func TestVersion2RecordsAreReadInFull(t *testing.T) {
	wantLossless[Node](t,
		`{"version":2,"node":"n1","user":"ada","time":"2026-01-02T03:04:05Z","vms":[{"namespace":"win",`+
			`"name":"dc01","stop":true}]}`)
	wantLossless[Node](t,
		`{"version":2,"node":"n1","user":"ada","time":"2026-01-02T03:04:05Z","cordonPending":true,`+
			`"drained":true,"fence":{"bootID":"b1"}}`)
	wantLossless[Note](t,
		`{"version":2,"node":"n1","vms":[{"namespace":"win","name":"dc01","vm":"vm-uid","vmi":"uid","pod":"pod-uid"}]}`)
	wantLossless[Pod](t,
		`{"version":2,"node":"n1","pod":"uid","replicaSet":"set-uid","label":{"original":"5d4f","ours":null}}`)
	wantLossless[Policy](t, `{"version":2,"node":"n1","namespace":"win","name":"dc01","vmi":"uid"}`)
	wantLossless[VM](t, `{"version":2,"node":"n1","intent":"restart","vm":"vm-uid","vmi":"uid"}`)
	wantLossless[Roll](t,
		`{"version":2,"node":"n1","id":"may","stage":"settle","time":"2026-01-02T03:04:05Z","total":8,"turn":3,`+
			`"cephClusters":["rook-ceph"]}`)
}

func TestVersion3RecordsAreReadInFull(t *testing.T) {
	wantLossless[Node](t, `{"version":3,"node":"n1","user":"ada","time":"2026-01-02T03:04:05Z",`+
		`"vms":[{"namespace":"net","name":"dns-x","down":true,"replicas":{"set":"set-uid","running":2,"ready":1}}],`+
		`"budgets":["shop/db"],"pods":["shop/web-0"],"vouchesForAll":true}`)
	wantLossless[Note](t, `{"version":3,"node":"n1","vms":[],"former":["win/dc01"],"vouchesForAll":true}`,
		`{"version":3,"node":"n1","vms":[],"shutdowns":{"bootID":"b1","until":"2026-01-03T03:04:05Z",`+
			`"vms":[{"vm":"win/dc01","vmi":"uid"}]}}`)
	wantLossless[Hold](t, `{"version":3,"node":"n1","vm":"dc01","updater":"kured"}`)
	wantLossless[Note](t, `{"version":3,"node":"n1","vms":[],"untilUncordon":"kured"}`)
	wantLossless[Node](t, `{"version":3,"node":"n1","user":"ada","time":"2026-01-02T03:04:05Z","drained":true,`+
		`"assisted":true}`)
	wantLossless[VM](t, `{"version":3,"node":"n1","intent":"restart","vm":"vm-uid","vmi":"uid","wasReady":true}`,
		`{"version":3,"node":"n1","intent":"start","vm":"vm-uid","vmi":"uid","pinned":true}`)
	wantLossless[Roll](t,
		`{"version":3,"node":"n1","id":"may","stage":"settle","time":"2026-01-02T03:04:05Z",`+
			`"unhealthyBudgets":["a/b"],"cutShort":true}`)
	wantLossless[Node](t, `{"version":3,"node":"n1","user":"ada","time":"2026-01-02T03:04:05Z","failedGate":true}`)
	wantLossless[Roll](t, `{"version":3,"node":"n1","id":"may","stage":"settle","time":"2026-01-02T03:04:05Z",`+
		`"closed":true,"noHandler":true,"history":{"start":"2026-01-02T03:04:00Z",`+
		`"timeline":[{"stage":"migrate","start":5,"end":9}],"warnings":["w"],"cutShort":true}}`)
	wantLossless[Node](t, `{"version":3,"node":"n1","user":"ada","time":"2026-01-02T03:04:05Z",`+
		`"powerCut":{"wasOut":true,"vms":["win/dc01"],"volumes":["pvc-1"],"guests":["uid"],"bootID":"b","done":true}}`,
		`{"version":3,"node":"n1","user":"ada","time":"2026-01-02T03:04:05Z","powerCut":{}}`)
	mustRead[Roll](t, `{"version":3,"node":"n1","stage":"finished","history":{"vms":[{"fieldOfALaterReport":1}]}}`)
	wantLossless[Away](t, `{"version":3,"node":"n1","vms":[{"namespace":"win","name":"dc01"},`+
		`{"namespace":"win","name":"dc02","visitor":true}],"roll":{"id":"may","began":"2026-01-02T03:04:05Z"}}`)
	wantLossless[Node](t, `{"version":3,"node":"n1","user":"ada","time":"2026-01-02T03:04:05Z",`+
		`"vms":[{"namespace":"win","name":"dc01","from":"n2"}]}`)
	wantLossless[Away](t, `{"version":3,"node":"n1","vms":[{"namespace":"win","name":"dc01","pod":"uid","home":"n2"}]}`)

	node := &corev1.Node{
		ObjectMeta: recorded(
			`{"version":3,"node":"n1",` +
				`"gzip":"H4sIAAAAAAACA6tWKkstKs7Mz1OyMtZRystPSVWyUsozVNJRKi1OLQKyE1MSlWoBi1ptGyYAAAA="}`),
	}
	if record, unreadable := ReadNode(node); unreadable != nil || record.User != "ada" {
		t.Errorf("a packed record is read as %+v, %v", record, unreadable)
	}
}

func TestAVersion1RecordThatGainsAFieldBecomesTheLatest(t *testing.T) {
	node := &corev1.Node{}
	record := mustRead[Node](t, nodeV1)
	record.AddResident(Resident{Namespace: "win", Name: "dc01", Stop: true})
	record.Write(node)
	want := strings.NewReplacer(`"version":1`, `"version":3`, `"dc01"`, `"dc01","stop":true`, `true}]}`,
		`true}],"vouchesForAll":true}`).Replace(nodeV1)
	if got := node.Annotations[Annotation]; got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestACopyOfAVMHasNoRecord(t *testing.T) {
	original := &virtv1.VirtualMachine{ObjectMeta: metav1.ObjectMeta{UID: "original"}}
	original.Spec.RunStrategy = new(virtv1.RunStrategyAlways)
	Halt(original, "n1", "vmi")
	clone := original.DeepCopy()
	clone.UID = "clone"
	if record, _ := ReadVM(original); record == nil {
		t.Error("the original has no record")
	}
	if record, unreadable := ReadVM(clone); record != nil || unreadable != nil {
		t.Errorf("the copy has %+v, %v", record, unreadable)
	}
	clone.Annotations[Annotation] = stopV1
	if record, _ := ReadVM(clone); record == nil {
		t.Error("a record of version 1, which names no VM, is not honoured")
	}
}

func TestUnreadableRecords(t *testing.T) {
	asVM := func(text string) *UnreadableError {
		_, unreadable := ReadVM(&virtv1.VirtualMachine{ObjectMeta: recorded(text)})
		return unreadable
	}
	asBudget := func(text string) *UnreadableError {
		_, unreadable := ReadBudget(&policyv1.PodDisruptionBudget{ObjectMeta: recorded(text)})
		return unreadable
	}
	asNode := func(text string) *UnreadableError {
		_, unreadable := ReadNode(&corev1.Node{ObjectMeta: recorded(text)})
		return unreadable
	}
	for name, test := range map[string]struct {
		read             func(string) *UnreadableError
		text, says, node string
	}{
		"empty":          {asVM, ``, "damaged", ""},
		"null":           {asVM, `null`, "damaged", ""},
		"cut short":      {asVM, stopV1[:40], "damaged", ""},
		"trailing text":  {asVM, restartV1 + `{}`, "damaged", ""},
		"no version":     {asNode, `{"node":"n1"}`, "damaged", "n1"},
		"no node":        {asNode, `{"version":1}`, "damaged", ""},
		"newer":          {asNode, `{"version":99,"node":"n1","cordon":"a new shape"}`, "newer release", "n1"},
		"unknown field":  {asNode, `{"version":1,"node":"n1","colour":"red"}`, "damaged", "n1"},
		"nameless taint": {asNode, `{"version":1,"node":"n1","taints":[{"original":"x"}]}`, "damaged", "n1"},
		"unknown intent": {asVM, `{"version":1,"node":"n1","intent":"pause","vmi":"uid"}`, "damaged", "n1"},
		"no VMI":         {asVM, `{"version":1,"node":"n1","intent":"restart"}`, "damaged", "n1"},
		"no strategy":    {asVM, `{"version":1,"node":"n1","intent":"stop","vmi":"uid"}`, "damaged", "n1"},
		"no node's name": {
			asVM, `{"version":1,"node":"--server=x","intent":"restart","vmi":"uid"}`, "damaged", "",
		},
		"no run strategy":     {asVM, strings.Replace(stopV1, "Manual", "$(reboot)", 1), "damaged", "n1"},
		"bad packing":         {asNode, `{"version":3,"node":"n1","gzip":"AAAA"}`, "damaged", "n1"},
		"packed on a VM":      {asVM, `{"version":3,"node":"n1","gzip":"AAAA"}`, "unknown field", "n1"},
		"no change":           {asBudget, `{"version":1,"node":"n1","pod":"p"}`, "damaged", "n1"},
		"another kind's text": {asBudget, stopV1, "damaged", "n1"},
	} {
		t.Run(name, func(t *testing.T) {
			unreadable := test.read(test.text)
			if unreadable == nil || !strings.Contains(unreadable.Error(), test.says) {
				t.Fatalf("got %v, want it to say %q", unreadable, test.says)
			}
			if unreadable.Node != test.node {
				t.Errorf("it is ascribed to node %q, want %q", unreadable.Node, test.node)
			}
		})
	}
}
