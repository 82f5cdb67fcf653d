package report

import "time"

// Estimate is how long some work is expected to take.
type Estimate struct {
	Seconds float64 `json:"seconds"`
	// Low and High are for a cluster at its best and at its worst. Neither allows for a failure.
	Low  float64 `json:"low"`
	High float64 `json:"high"`
	// Basis says, in words for people, what was measured and what is assumed.
	Basis string `json:"basis"`
}

// Stage is a part of a node's maintenance.
type Stage string

// The stages, in the order in which they come.
const (
	StageMigrate  Stage = "migrate"
	StageShutDown Stage = "shutdown"
	StageEvict    Stage = "evict"
	// StageMaintain is a roll's command, the reboot, the restore and the waits after it.
	StageMaintain Stage = "maintain"
	StageRestore  Stage = "restore"
)

// Span is the time of one stage. It is forecast in a plan, and measured in the report of a run.
type Span struct {
	Stage Stage `json:"stage"`
	// Start and End are in seconds from the start of the whole run.
	Start float64 `json:"start"`
	End   float64 `json:"end"`
}

// Schedule says how many nodes a roll has out at once. When each is out is in its Timeline.
type Schedule struct {
	// MaxUnavailable is the most that may be out at once, and Peak the most that are forecast to be.
	MaxUnavailable int `json:"maxUnavailable"`
	Peak           int `json:"peak"`
	// Widest is the MaxUnavailable beyond which the roll would end hardly any sooner.
	Widest int `json:"widest"`
	// Narrowed says of each node that has to wait for others, although MaxUnavailable would let it go, why.
	Narrowed []Finding `json:"narrowed,omitempty"`
}

// Period is when something really happened. A plan has none.
type Period struct {
	StartedAt  time.Time `json:"startedAt,omitzero"`
	FinishedAt time.Time `json:"finishedAt,omitzero"`
}
