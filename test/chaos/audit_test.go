//go:build unix

package chaos

import (
	"time"

	"github.com/lastcall-k8s/lastcall/flush"
)

// history is everything that the replicas reported about one message.
type history struct {
	sender      *process
	from, until time.Time // around its Send
	first       *flush.Item[string]
	parked      bool // the store confirmed a blob with it
	troubled    bool // a replica that held it was killed, or had a write fail
	deliveries  int
}

type totals struct{ Sent, HandedOver, Duplicated, Kills, Errors, LostRaces int }

// audit checks the promises of the hand-over, once every replica has ended.
func (f *fleet) audit() (sum totals) {
	messages := map[string]*history{}
	for _, p := range f.processes {
		for _, e := range p.all("sent") {
			messages[e.Items[0].Value] = &history{sender: p, from: e.Items[0].Time, until: e.Items[1].Time}
		}
	}
	for _, p := range f.processes {
		f.replay(p, messages, &sum)
	}

	missing, ids := map[*process]int64{}, map[string]string{}
	for value, h := range messages {
		switch {
		case h.deliveries == 0 && h.parked:
			f.t.Errorf("%s was parked and then lost", value)
		case h.deliveries == 0:
			missing[h.sender]++
		case h.deliveries > 1 && !h.troubled:
			f.t.Errorf("%s was delivered %d times, with no kill or error to excuse it", value, h.deliveries)
		case h.deliveries > 1:
			sum.Duplicated++
		}
		if h.first == nil {
			continue
		}
		if other, taken := ids[h.first.ID]; taken {
			f.t.Errorf("%s and %s share the ID %s", value, other, h.first.ID)
		}
		ids[h.first.ID] = value
		const slack = 100 * time.Millisecond // between readings of the wall and monotonic clocks
		if at := h.first.Time; at.Before(h.from.Add(-slack)) || at.After(h.until.Add(slack)) {
			f.t.Errorf("%s was sent at %v, but has the time %v", value, h.from, at)
		}
	}
	for _, p := range f.processes {
		if !p.killed() { // SIGKILL may lose what was only in memory
			f.auditExit(p, missing[p])
		}
	}
	sum.Sent = len(messages)
	return sum
}

func (f *fleet) replay(p *process, messages map[string]*history, sum *totals) {
	errors := len(p.all("error"))
	sum.Errors += errors
	sum.LostRaces += len(p.all("lost race"))
	if p.killed() {
		sum.Kills++
	}
	for _, e := range p.all("offer", "deliver", "get", "put") {
		for _, item := range e.Items {
			h := messages[item.Value]
			if h == nil {
				f.t.Errorf("%s saw %+v, which nobody sent", p.plan.Name, item)
				continue
			}
			if h.first == nil {
				h.first = &item
			}
			if item.ID != h.first.ID || !item.Time.Equal(h.first.Time) {
				f.t.Errorf("%+v became %+v in %s", *h.first, item, p.plan.Name)
			}
			h.parked = h.parked || e.Kind == "put"
			h.troubled = h.troubled || p.killed() || errors > 0
			if e.Kind == "deliver" {
				h.deliveries++
				if h.deliveries == 1 && h.sender != p {
					sum.HandedOver++
				}
			}
		}
	}
}

func (f *fleet) auditExit(p *process, missing int64) {
	exit := p.all("exit")
	if len(exit) != 1 || !p.cmd.ProcessState.Success() {
		f.t.Errorf("%s crashed: %v", p.plan.Name, p.cmd.ProcessState)
		return
	}
	s := exit[0].Stats
	if s.Pending != 0 || s.Accepted != s.Delivered+s.Parked+s.Abandoned {
		f.t.Errorf("%s left with %+v", p.plan.Name, s)
	}
	if missing > s.Abandoned || s.Abandoned > 0 && !exit[0].Failed {
		f.t.Errorf("%s lost %d messages, but left with %+v", p.plan.Name, missing, exit[0])
	}
}
