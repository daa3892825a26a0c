package election

// Ending says what became of the lease. Its text is written for the report.
type Ending string

// The endings of [Elector.Run].
const (
	// NeverLed means that no work was started. A lease that was won too late for
	// that has been given back.
	NeverLed Ending = "never led"
	Released Ending = "released"
	// ReleaseOff means that [Config.Release] is not set.
	ReleaseOff Ending = "left to expire: LeaderElectionReleaseOnCancel is not set"
	// WorkUnfinished means that the context ended before the work did.
	WorkUnfinished Ending = "left to expire: the leader's work was not known to have ended"
	// WriteUnsettled means that the lease was shortened instead of released.
	WriteUnsettled Ending = "left to expire soon: a write got no answer"
	ReleaseFailed  Ending = "left to expire: the release failed"
	// Lost means that the lease could not be renewed, or was no longer ours at the release.
	Lost Ending = "lost"
)
