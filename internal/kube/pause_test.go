package kube

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
)

// announcedRoll returns a client, and the lock of a roll of n1 with the ID june. The roll answers no pause yet.
func announcedRoll(t *testing.T) (*Client, *Lock) {
	server := fake.NewSimpleClientset()
	// A watch has to start from a version, and the fake keeps none.
	server.PrependReactor("create", "leases", func(action clienttesting.Action) (bool, runtime.Object, error) {
		create, _ := action.(clienttesting.CreateAction)
		lease, _ := create.GetObject().(*coordinationv1.Lease)
		lease.ResourceVersion = "1"
		return false, nil, nil
	})
	client := &Client{Interface: server, clock: &serverClock{}}
	lock, err := client.AnnounceRoll(t.Context(), "alice", "june", []string{"n1"})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(lock.stopRenewing)
	return client, lock
}

func TestADeadRollDoesNotCountAsPaused(t *testing.T) {
	for name, test := range map[string]struct {
		id        string
		killedAgo time.Duration
		want      string
		wait      time.Duration
	}{
		"another ID":      {"may", 0, `no live roll has the ID "may"`, 0},
		"killed just now": {"june", time.Second, "will pause once it hears", timeForOneRenewal},
		"killed long ago": {"june", lockDuration, `no live roll has the ID "june"`, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				client, lock := announcedRoll(t)
				lock.stopRenewing()
				time.Sleep(test.killedAgo)
				began := time.Now()
				_, err := client.PauseRolls(t.Context(), "bob", test.id)
				if !errors.Is(err, ErrNoLiveRoll) || !strings.HasSuffix(err.Error(), test.want) {
					t.Errorf("got %v, want %q", err, test.want)
				}
				if waited := time.Since(began); waited != test.wait {
					t.Errorf("it took %s, want %s", waited, test.wait)
				}
			})
		})
	}
}

func TestARollThatIsTooBusyToAnswerCountsAsPaused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, _ := announcedRoll(t)
		if runs, err := client.PauseRolls(t.Context(), "bob", "june"); err != nil || len(runs) != 1 {
			t.Errorf("got %v and %v", runs, err)
		}
	})
}

func TestAPauseDoesNotMakeALiveRollLookDead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, _ := announcedRoll(t)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		time.AfterFunc(time.Second, func() { _, _ = client.PauseRolls(ctx, "bob", "june") })
		rolls, err := client.OtherRolls(ctx, []string{"n1"}, nil, func(OtherRoll) {})
		if err != nil || len(rolls) != 1 || !rolls[0].Live {
			t.Errorf("got %+v and %v", rolls, err)
		}
	})
}
