package flush

import "time"

// probeGate keeps a queue that is full of suspects from stopping for good. Only a
// new message can show whose fault they are (see inquiry.go), so the gate lets one
// in now and then. The wait doubles each time, which keeps the excess small: 11
// messages after a day, and 20 after a year. The ledger's lock guards it.
type probeGate struct {
	opensAt time.Time // never, unless a worker has only suspects to offer
	passed  int       // since a message was last delivered
}

// arm starts the wait, unless it has begun.
func (g *probeGate) arm(now time.Time) {
	if g.opensAt.IsZero() {
		g.opensAt = now.Add(repairWait << g.passed)
	}
}

func (g *probeGate) disarm() { g.opensAt = never }

// pass reports whether a message that does not fit may come in all the same.
func (g *probeGate) pass() bool {
	if g.opensAt.IsZero() || time.Now().Before(g.opensAt) {
		return false
	}
	g.disarm()
	g.passed++
	return true
}
