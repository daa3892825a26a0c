package main

import (
	"encoding/xml"
	"math"
	"strings"
	"testing"
	"time"
)

func TestAMissIsShownAndReturned(t *testing.T) {
	for _, tc := range []struct {
		figures figures
		target  *target
		want    string
	}{
		{figures{lastcall: 2, stock: 9}, atMost(2), "met"},
		{figures{lastcall: 2.001}, atMost(2), "MISSED"},
		{figures{lastcall: 0.97}, atLeast(0.97), "met"},
		{figures{lastcall: 0.96}, atLeast(0.97), "MISSED"},
		{figures{lastcall: -1}, atMost(20), "MISSED"},
		{figures{lastcall: -1}, orLess(2), "met"},
		{figures{lastcall: 2, stock: 9, carefulStock: 5}, atMost(2), "9 / 5"},
		{figures{lastcall: math.Inf(1)}, atLeast(1), "MISSED"},
		{figures{lastcall: math.NaN()}, atMost(1), "MISSED"},
		{figures{stock: 0}, atMost(0), "MISSED"},
	} {
		var table table
		var out strings.Builder
		table.add("figure", "%.0f", tc.figures, tc.target)
		err := table.print(&out)
		if !strings.Contains(out.String(), tc.want) || (err != nil) != (tc.want == "MISSED") {
			t.Errorf("%v against %s: want %s, got %v and\n%s", tc.figures, tc.target.text, tc.want, err, &out)
		}
	}
}

func TestGoBenchmarksBecomeRows(t *testing.T) {
	output := []byte("goos: linux\nBenchmarkSend/one \t 5\t 80 ns/send\t 1.5 send/chan\nBenchmarkSend/two \t 5\t 2.5 send/chan\nPASS\n")
	var table table
	if err := table.addBenchmark(goBenchmark{rows: []metricRow{{unit: "send/chan", title: "Send"}}}, output); err != nil {
		t.Fatal(err)
	}
	if r := table.rows; len(r) != 2 || r[0].title != "Send (one)" || r[0].figures[lastcall] != 1.5 || r[1].figures[lastcall] != 2.5 {
		t.Errorf("got %+v", r)
	}
	if got, found := metric(strings.Fields("BenchmarkStop 5 3 failed 5 bare-failed"), "failed - bare-failed"); got != -2 || !found {
		t.Errorf("a difference: got %v, %v", got, found)
	}
	if table.addBenchmark(goBenchmark{rows: []metricRow{{unit: "renamed"}}}, output) == nil {
		t.Error("a missing metric passed unnoticed")
	}
}

func TestChoose(t *testing.T) {
	if got, err := choose(" Send, hung"); err != nil || len(got) != 2 {
		t.Errorf("got %v, %v", got, err)
	}
	if _, err := choose("hang"); err == nil || !strings.Contains(err.Error(), "hung") {
		t.Errorf("got %v, want the names of the scenarios", err)
	}
}

func TestTimelineShowsWhatWasMeasured(t *testing.T) {
	p := &process{marks: map[mark][]time.Time{}}
	for m, ms := range map[mark]int64{signalled: 0, hooksBegan: 1, requestBegan: 2, hooksEnded: 1000, requestEnded: 1200, exited: 1230} {
		p.mark(m, time.UnixMilli(ms))
	}
	svg := drawTimeline(p)
	if err := xml.Unmarshal(svg, new(struct{})); err != nil || !strings.Contains(string(svg), "exit 1.23 s") {
		t.Errorf("%v in\n%s", err, svg)
	}
}
