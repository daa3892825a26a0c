//go:build nokube

package flush

import (
	"log/slog"

	"github.com/go-logr/logr"
)

// defaultLogger is used where the program has chosen no logger.
func defaultLogger() logr.Logger {
	return logr.FromSlogHandler(slog.Default().Handler()).WithName("lastcall")
}
