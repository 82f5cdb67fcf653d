package report

// Reason is a stable code for why something was decided. docs/reasons.md
// lists each with its remedy.
type Reason string
