package e2e

import (
	"flag"
	"hash/fnv"
	"math/rand/v2"
	"os/exec"
	"slices"
	"testing"
)

var (
	sweepAll  = flag.Bool("sweep.all", false, "run every case of the crash sweep, not a sample")
	sweepSeed = flag.Uint64("sweep.seed", 0, "the seed of the crash sweep's sample; 0 takes it from the commit")
)

// seedWithoutGit is the seed for sources that are not a git checkout, such as a release's archive.
const seedWithoutGit = 1

// sample returns size of the cases, or with -sweep.all every one. The choice changes with each commit,
// so that in time every case is run. A test that fails logs how to repeat it.
func sample(t *testing.T, cases []sweepCase, size int) []sweepCase {
	t.Helper()
	if *sweepAll {
		return cases
	}
	seed := *sweepSeed
	if seed == 0 {
		seed = seedOfCommit(checkout)
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("to run this sample again: go test ./test/e2e -run '^%s$' -sweep.seed=%d", t.Name(), seed)
		}
	})
	return shuffled(cases, seed)[:size]
}

// seedOfCommit returns a hash of the commit that is checked out in dir.
func seedOfCommit(dir string) uint64 {
	commit, err := exec.Command("git", "-C", dir, "rev-parse", "HEAD").Output()
	if err != nil {
		return seedWithoutGit
	}
	hash := fnv.New32a()
	hash.Write(commit)
	return uint64(hash.Sum32())
}

// shuffled returns a copy of the cases, in an order that depends only on the seed.
func shuffled(cases []sweepCase, seed uint64) []sweepCase {
	cases = slices.Clone(cases)
	random := rand.New(rand.NewPCG(seed, 0))
	random.Shuffle(len(cases), func(i, j int) { cases[i], cases[j] = cases[j], cases[i] })
	return cases
}

func TestTheSweepsSeedChangesWithTheCommit(t *testing.T) {
	dir := t.TempDir()
	wantNoDiff(t, "the seed outside a checkout", seedOfCommit(dir), seedWithoutGit)

	runIn(t, dir, "git", "init")
	commit := func(message string) {
		runIn(t, dir, "git", slices.Concat(gitIdentity(),
			[]string{"commit", "--allow-empty", "--no-verify", "--message", message})...)
	}
	commit("First")
	first := seedOfCommit(dir)
	wantNoDiff(t, "the seed of the same commit", seedOfCommit(dir), first)
	commit("Second")
	if seedOfCommit(dir) == first {
		t.Errorf("two commits have the seed %d", first)
	}
}

func TestTheSweepsSampleDependsOnlyOnItsSeed(t *testing.T) {
	names := func(seed uint64) []string {
		var names []string
		for _, k := range shuffled(sweepCases(sweptDrain(), sweptRestore()), seed)[:sweepSample] {
			names = append(names, k.String())
		}
		return names
	}
	first := names(7)
	wantNoDiff(t, "the sample of the same seed", names(7), first)
	if slices.Equal(names(8), first) {
		t.Errorf("two seeds give the sample %q", first)
	}
}
