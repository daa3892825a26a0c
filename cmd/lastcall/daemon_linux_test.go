package main

import "testing"

func TestADaemonIsFoundAndKilled(t *testing.T) {
	t.Parallel()
	c := verdictCase{script: "trap 'exit 0' TERM; \"$SELF\" subject daemon >$DIR/pid" + idle, findings: "orphan", says: "sleep", count: 1}
	in := c.prepare(t).finish(t)
	c.check(t, in)
	expectGone(t, in.read("pid"))
}
