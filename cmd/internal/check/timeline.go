//go:build linux || darwin

package check

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// The track has what the labels on its left and the figures on its right leave.
const (
	labelWidth  = 18
	figureWidth = 8
)

type event struct {
	name string
	at   time.Time
}

// events returns what happened to the Pod, in order.
func events(opts options, seen observations) []event {
	all := []event{{"Pod deleted", seen.deletion}, {unix.SignalName(opts.signal), seen.signal}, {seen.exit.String(), seen.exit.at}}
	if len(opts.targets) > 0 {
		all = append(all, event{"endpoint removed", seen.deletion.Add(opts.lag)})
	}
	slices.SortStableFunc(all, func(a, b event) int { return a.at.Compare(b.at) })
	return all
}

// timeline draws a track for the requests that passed, for those that failed, and for
// each event. Outside a terminal it only lists the events.
func (s screen) timeline(opts options, seen observations) {
	all := events(opts, seen)
	clock := func(e event) string { return fmt.Sprintf("%.2fs", e.at.Sub(seen.deletion).Seconds()) }
	if !s.terminal {
		for _, e := range all {
			fmt.Fprintf(s, "%7s  %s\n", clock(e), e.name)
		}
		return
	}

	traffic, columns := seen.traffic, s.width-labelWidth-figureWidth-1
	span := max(all[len(all)-1].at.Sub(traffic.start), time.Duration(len(traffic.slots))*slotLength)
	column := func(sinceStart time.Duration) int { return min(int(sinceStart*time.Duration(columns)/span), columns-1) }
	draw := func(label, figure, mark string, marked []bool) {
		var track strings.Builder
		for _, isMarked := range marked {
			if isMarked {
				track.WriteString(mark)
			} else {
				track.WriteString(s.paint(faint, "·"))
			}
		}
		fmt.Fprintf(s, "%-*s%s%*s\n", labelWidth, label, &track, figureWidth, figure)
	}

	if len(opts.targets) > 0 {
		passed, failed := make([]bool, columns), make([]bool, columns)
		for i, slot := range traffic.slots {
			at := column(time.Duration(i) * slotLength)
			passed[at], failed[at] = passed[at] || slot.Sent > slot.Failed, failed[at] || slot.Failed > 0
		}
		total := traffic.total()
		draw("requests passed", fmt.Sprint(total.Sent-total.Failed), s.paint(green, "■"), passed)
		draw("requests failed", fmt.Sprint(total.Failed), s.paint(red, "■"), failed)
	}
	for _, e := range all {
		marked := make([]bool, columns)
		marked[column(e.at.Sub(traffic.start))] = true
		draw(e.name, clock(e), s.paint(bold, "▲"), marked)
	}
}
