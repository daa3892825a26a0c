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
	accepted    bool // Send returned nil
	confirmed   bool // and a later Sync did too
	parked      bool // the store confirmed a blob with it
	troubled    bool // a replica that held it was killed, was cut off, or had a write fail
	deliveries  int
}

type totals struct{ Sent, Confirmed, HandedOver, Duplicated, Rejected, Kills, Errors, LostRaces int }

func (f *fleet) wantHandedOverOnce(count int) {
	if sum := f.audit(); sum.HandedOver != count || sum.Duplicated != 0 {
		f.t.Errorf("want %d messages handed over once each, got %+v", count, sum)
	}
}

// audit checks the promises of the hand-over, once every replica has ended.
func (f *fleet) audit() (sum totals) {
	messages := map[string]*history{}
	for _, p := range f.processes {
		noteSends(p, messages, &sum)
	}
	for _, p := range f.processes {
		f.replay(p, messages, &sum)
	}

	missing, ids := map[*process]int64{}, map[string]string{}
	for value, h := range messages {
		switch {
		case !h.accepted:
		case h.deliveries == 0 && h.confirmed:
			f.t.Errorf("%s was confirmed by Sync and then lost", value)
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
		if at := h.first.Time; at.Before(h.from.Add(-slack)) || h.accepted && at.After(h.until.Add(slack)) {
			f.t.Errorf("%s was sent at %v, but has the time %v", value, h.from, at)
		}
	}
	for _, p := range f.processes {
		if !p.killed() { // SIGKILL may lose what was only in memory
			f.auditExit(p, missing[p])
		}
	}
	return sum
}

func noteSends(p *process, messages map[string]*history, sum *totals) {
	var unconfirmed []*history
	for _, e := range p.all("sending", "sent", "synced") {
		switch e.Kind {
		case "sending":
			messages[e.Items[0].Value] = &history{sender: p, from: e.Items[0].Time}
		case "sent":
			h := messages[e.Items[0].Value]
			h.accepted, h.until = true, e.Items[0].Time
			unconfirmed = append(unconfirmed, h)
			sum.Sent++
		case "synced":
			for _, h := range unconfirmed {
				h.confirmed = true
			}
			sum.Confirmed += len(unconfirmed)
			unconfirmed = nil
		}
	}
}

func (f *fleet) replay(p *process, messages map[string]*history, sum *totals) {
	sum.Errors += len(p.all("error"))
	for _, e := range p.all("exit") {
		sum.Rejected += int(e.Stats.Rejected)
	}
	troubled := p.troubled()
	sum.LostRaces += len(p.all("lost race"))
	if p.killed() {
		sum.Kills++
	}
	for _, e := range p.all("offer", "deliver", "get", "put", "copy") {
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
			h.parked = h.parked || e.Kind == "put" || e.Kind == "copy"
			h.troubled = h.troubled || troubled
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
	if s.Pending != 0 || s.Accepted != s.Delivered+s.Rejected+s.Parked+s.Abandoned {
		f.t.Errorf("%s left with %+v", p.plan.Name, s)
	}
	if missing > s.Abandoned || s.Abandoned > 0 && !exit[0].Failed {
		f.t.Errorf("%s lost %d messages, but left with %+v", p.plan.Name, missing, exit[0])
	}
}
