package cli

import (
	"github.com/spf13/pflag"

	"github.com/deepmount/deepmount/mount"
)

func execCommands() []command { return nil }

func addExecFlags(*pflag.FlagSet, *mount.Config) {}

func addPolicyFlags(*pflag.FlagSet, *mount.Config) {}
