package cli

func overlayCommands() []command { return nil }
