//go:build !race

package docs_test

const raceFlag = "-race=false"
