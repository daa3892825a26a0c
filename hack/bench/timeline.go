package main

import (
	"bytes"
	"fmt"
	"math"
)

// The picture has no background, so every colour is a middle tone that shows on
// a white page and on a black one.
const (
	ink    = "#737d89"
	blue   = "#2f74d0"
	green  = "#23864a"
	orange = "#d9632b"

	width, left, right = 800.0, 170.0, 100.0
	top, panel, lane   = 34.0, 126.0, 28.0
	lead               = 0.4 // seconds shown before the signal
)

// drawTimeline draws one panel for each run, on one time axis.
func drawTimeline(runs ...*process) []byte {
	var end float64
	for _, p := range runs {
		end = max(end, p.last(exited))
	}
	x := func(seconds float64) float64 { return left + (max(seconds, -lead)+lead)/(end+lead)*(width-left-right) }
	bottom := top + panel*float64(len(runs))

	var svg bytes.Buffer
	put := func(format string, args ...any) { fmt.Fprintf(&svg, format+"\n", args...) }
	put(`<svg xmlns="http://www.w3.org/2000/svg" width="%[1]g" height="%[2]g" viewBox="0 0 %[1]g %[2]g" role="img" `+
		`font-family="system-ui, Helvetica, Arial, sans-serif" font-size="14" fill="%[3]s">`, width, bottom+52, ink)
	put(`<title>A measured shutdown of %s and of %s</title>`, runs[0].Subject, runs[len(runs)-1].Subject)
	for second := 0.0; second <= math.Floor(end); second++ {
		put(`<path d="M%.1f %gV%g" stroke="%s" stroke-opacity=".25"/>`, x(second), top-8, bottom, ink)
		put(`<text x="%.1f" y="%g" text-anchor="middle">%g s</text>`, x(second), bottom+18, second)
	}
	for i, p := range runs {
		y := top + panel*float64(i)
		put(`<text x="4" y="%g" font-size="16" font-weight="bold">%s</text>`, y+14, p.Subject)
		for row, bar := range []struct {
			name, colour string
			from, to     float64
		}{
			{"Takes new requests", blue, -lead, p.last(requestBegan)},
			{"Requests in flight", blue, -lead, p.last(requestEnded)},
			{"Cleanup", green, p.last(hooksBegan), p.last(hooksEnded)},
		} {
			y := y + lane*float64(row+1)
			put(`<text x="4" y="%g">%s</text>`, y+14, bar.name)
			put(`<rect x="%.1f" y="%g" width="%.1f" height="18" rx="3" fill="%s"/>`, x(bar.from), y, x(bar.to)-x(bar.from), bar.colour)
		}
		exit := p.last(exited)
		put(`<path d="M%.1f %gv%g" stroke="%s" stroke-width="3"/>`, x(exit), y+lane-6, 3*lane+2, orange)
		put(`<text x="%.1f" y="%g" font-weight="bold" fill="%s">exit %.2f s</text>`, x(exit)+8, y+2*lane+14, orange, exit)
	}
	put(`<path d="M%.1f %gV%g" stroke="%s" stroke-width="2" stroke-dasharray="5 3"/>`, x(0), top-8, bottom, ink)
	put(`<text x="%.1f" y="%g" text-anchor="middle" font-weight="bold">SIGTERM</text>`, x(0), top-14)
	put(`<text x="4" y="%g" font-size="13">Measured with requests of %g s arriving steadily, a cleanup of %g s, and no drain delay.</text>`,
		bottom+44, runs[0].Request.Seconds(), runs[0].Hook.Seconds())
	put(`</svg>`)
	return svg.Bytes()
}
