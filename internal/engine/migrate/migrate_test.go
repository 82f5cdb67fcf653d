package migrate

import (
	"errors"
	"strings"
	"testing"

	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/test/enginetest"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func move(name string) Move { return Move{Namespace: fixture.Namespace, Name: name} }

func TestABadMoveKeepsAllFromStarting(t *testing.T) {
	for second, want := range map[string]string{"a": "is named twice", "missing": "is not running"} {
		enginetest.With(t, enginetest.Objects(fixture.VM("a", "n1")), func(c *enginetest.Cluster) {
			_, err := Run(c.Context(), c.Session(), []Move{move("a"), move(second)})
			if err == nil || !strings.Contains(err.Error(), want) {
				c.Errorf("got %v, want %q", err, want)
			}
			c.WantWrites("")
		})
	}
}

func TestOnlyTheVMsThatHaveNotMovedAreReturned(t *testing.T) {
	guests := enginetest.Objects(fixture.VM("good", "n1"), fixture.VM("bad", "n2"))
	enginetest.With(t, guests, func(c *enginetest.Cluster) {
		c.FailedCopies = map[string]int{"bad": 9}
		left, err := Run(c.Context(), c.Session(), []Move{move("good"), move("bad")})
		if !errors.Is(err, run.ErrIncomplete) || len(left) != 1 || left[0].Name != "bad" {
			c.Errorf("got %v, and %+v", err, left)
		}
	})
}
