package main

import (
	"context"
	"slices"
	"time"
)

// judgeMessages adds the rows about messages. Those of the given kinds must all arrive.
func (s *soak) judgeMessages(ctx context.Context, t *section, l *load, mustArrive ...kind) error {
	accounts, err := s.awaitDelivery(ctx, l, mustArrive...)
	for _, row := range []struct {
		kind  kind
		title string
	}{
		{confirmed, "Messages lost, confirmed by Sync"},
		{background, "Messages lost, sent from a bare goroutine"},
		{event, "Events lost"},
	} {
		if d := accounts[row.kind]; slices.Contains(mustArrive, row.kind) {
			t.none(row.title, len(d.lost), d.accepted)
		} else {
			t.note(row.title, share(len(d.lost), d.accepted), "a process that dies loses what it has only in memory")
		}
	}
	// A run with few faults has none of these.
	if d := accounts[refused]; d.accepted > 0 {
		t.none("Messages lost, refused for a while", len(d.lost), d.accepted)
	}
	if d := accounts[alert]; d.accepted > 0 {
		t.none("Failures whose alert did not arrive", len(d.lost), d.accepted)
	}
	t.atLeast("Messages that Sync confirmed from the store", accounts[confirmed].stored, 1)
	t.note("Messages repeated", share(accounts[confirmed].repeats+accounts[background].repeats,
		accounts[confirmed].accepted+accounts[background].accepted), "")
	return err
}

// judgeLeaders adds the rows about the leaders of the load's phase.
func (s *soak) judgeLeaders(t *section, l *load) error {
	terms, err := readTerms(s.cluster.podLogs, l.began)
	overlaps, longestGap := handOvers(terms)
	for _, pair := range overlaps {
		l.journal.Error("Two leaders", "old", pair[0].process, "until", pair[0].to, "new", pair[1].process, "from", pair[1].from)
	}
	t.none("Hand-overs with two leaders", len(overlaps), max(len(terms)-1, 0))
	t.note("Longest time with no leader", longestGap.Round(time.Millisecond).String(), "")
	return err
}
