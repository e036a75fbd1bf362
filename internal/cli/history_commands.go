package cli

import (
	"github.com/spf13/pflag"

	"github.com/deepmount/deepmount/mount"
)

func historyCommands() []command { return nil }

func addHistoryFlags(*pflag.FlagSet, *mount.Config) {}
