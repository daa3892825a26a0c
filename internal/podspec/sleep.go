package podspec

import (
	"math"
	"path"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// Forever stands for "sleep infinity". Sums stop here, so they cannot overflow.
const Forever = math.MaxInt32 * time.Second

// wordBreaks are the characters that end a word in a shell script, and its quotes.
// A > is not among them, since the 2 of "2>&1" is no argument.
const wordBreaks = " \t\r\n;&|()`'\""

// sleepUnits are the suffixes that the sleep command accepts, in seconds.
var sleepUnits = map[string]float64{"": 1, "s": 1, "m": 60, "h": 60 * 60, "d": 24 * 60 * 60}

// hookSleep returns how long a preStop hook sleeps by its sleep action, and how
// long it may sleep by its command.
func hookSleep(hook *corev1.LifecycleHandler) (action, command time.Duration) {
	switch {
	case hook == nil:
	case hook.Sleep != nil:
		action = Seconds(hook.Sleep.Seconds)
	case hook.Exec != nil:
		command = commandSleep(hook.Exec.Command)
	}
	return action, command
}

// commandSleep sums each "sleep N" in a command or its script. It does not ask
// whether that sleep will run, so it errs toward leaving less time.
func commandSleep(argv []string) (sum time.Duration) {
	text := strings.Join(argv, " ")
	afterSleep := false
	for word := range strings.FieldsFuncSeq(text, func(r rune) bool { return strings.ContainsRune(wordBreaks, r) }) {
		if d, ok := SleepArgument(word); ok && afterSleep {
			sum = min(sum+d, Forever)
		} else {
			afterSleep = path.Base(word) == "sleep"
		}
	}
	return sum
}

// SleepArgument reads one argument of the sleep command, such as 5, 0.5 or 1m.
func SleepArgument(arg string) (_ time.Duration, ok bool) {
	number := strings.TrimRight(arg, "smhd")
	unit, isUnit := sleepUnits[arg[len(number):]]
	n, err := strconv.ParseFloat(number, 64)
	if err != nil || !isUnit || n < 0 || math.IsNaN(n) {
		return 0, false
	}
	return time.Duration(min(n*unit, Forever.Seconds()) * float64(time.Second)), true
}
