package launcher

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func TestWhyAPodHasNotStarted(t *testing.T) {
	warning := func(reason string) corev1.Event {
		return corev1.Event{Type: corev1.EventTypeWarning, Reason: reason, Message: "the cause"}
	}
	normal := func(reason string) corev1.Event {
		return corev1.Event{Type: corev1.EventTypeNormal, Reason: reason, Message: "the image"}
	}
	refused := func(message string) fixture.PodOption {
		return func(pod *corev1.Pod) {
			pod.Spec.NodeName = ""
			pod.Status.Conditions = []corev1.PodCondition{
				{Type: corev1.PodScheduled, Reason: corev1.PodReasonUnschedulable, Message: message},
			}
		}
	}
	for name, tc := range map[string]struct {
		pod fixture.PodOption
		// events are oldest first, and all within one second.
		events []corev1.Event
		says   string
		stuck  bool
	}{
		"nothing is wrong": {events: []corev1.Event{warning("FailedScheduling"), normal("Scheduled")}},
		"a failed mount": {
			events: []corev1.Event{warning("FailedMount")},
			says:   "cannot start on n2: FailedMount: the cause",
			stuck:  true,
		},
		"no network": {
			events: []corev1.Event{warning("FailedCreatePodSandBox"), normal("AddedInterface")},
			says:   "FailedCreatePodSandBox",
			stuck:  true,
		},
		"a slow pull": {
			events: []corev1.Event{warning("FailedMount"), normal("Pulling")},
			says:   "is starting on n2: the image",
		},
		"attached at last": {
			events: []corev1.Event{warning("FailedAttachVolume"), normal("SuccessfulAttachVolume")},
		},
		"too young for a lookup": {
			pod:    func(pod *corev1.Pod) { pod.CreationTimestamp.Time = fixture.Now() },
			events: []corev1.Event{warning("FailedMount")},
		},
		"no node": {
			pod:   refused("0/2 nodes are available"),
			says:  "cannot be scheduled: 0/2",
			stuck: true,
		},
		"a claim to provision": {
			pod:  refused("pod has unbound immediate PersistentVolumeClaims"),
			says: "waits to be scheduled",
		},
		"refused by the kubelet": {
			pod: func(pod *corev1.Pod) {
				pod.Status = corev1.PodStatus{
					Phase:   corev1.PodFailed,
					Reason:  "UnexpectedAdmissionError",
					Message: "no healthy devices",
				}
			},
			says:  "UnexpectedAdmissionError: no healthy devices",
			stuck: true,
		},
	} {
		pod := fixture.Pod("target", "n2", fixture.Phase(corev1.PodPending))
		if tc.pod != nil {
			tc.pod(pod)
		}
		for i := range tc.events {
			tc.events[i].ResourceVersion = strconv.Itoa(i + 1)
		}
		slices.Reverse(tc.events) // A list comes in the order of names.
		got := WhyNotStarted(fixture.Snapshot(pod), pod, func(cluster.Object) []corev1.Event { return tc.events })
		unwantedText := tc.says == "" && got.Text != ""
		wrongText := unwantedText || !strings.Contains(got.Text, tc.says)
		if got.Stuck != tc.stuck || wrongText {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestAFailureCountsOnlyIfItIsRecent(t *testing.T) {
	vmi := fixture.VM("a", "n1").VMI
	now := metav1.NewTime(fixture.Now())
	events := func(cluster.Object) []corev1.Event {
		return []corev1.Event{
			{Type: corev1.EventTypeWarning, Reason: "FailedCreate", Message: "denied by policy", LastTimestamp: now},
		}
	}
	if got := LatestFailure(now, events, vmi); got != "FailedCreate: denied by policy" {
		t.Errorf("got %q", got)
	}
	if got := LatestFailure(metav1.NewTime(now.Add(time.Second)), events, vmi); got != "" {
		t.Errorf("an earlier attempt's failure is blamed: %q", got)
	}
}
