//go:build !race

package webhookserver_test

const raceFlag = "-race=false"
