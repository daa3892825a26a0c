package flush

// callers counts who waits in Sync. Callers that a write has released often send
// again at once. If the next write began without them, they would split into groups
// that take turns, and each would wait for two writes. The ledger's lock guards it.
type callers struct {
	now     int
	most    int // at one time, since the last round of saving began
	arrived int // since then
}

func (c *callers) enter() {
	c.now++
	c.arrived++
	c.most = max(c.most, c.now)
}

func (c *callers) leave() { c.now-- }

func (c *callers) startRound() { c.most, c.arrived = c.now, 0 }

// allBack reports whether the next round would serve as many callers as have lately waited.
func (c *callers) allBack() bool { return c.arrived >= c.most }
